"""A session's journal as a store holds it: batches, blobs and the rows that lead to it."""
