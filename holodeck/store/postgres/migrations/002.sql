-- A batch can replace the earlier ones, which takes only a new function.
SELECT;
