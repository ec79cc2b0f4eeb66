-- A batch can replace the earlier ones, which takes only a new function.

-- Every table has a key. Where a publication covers all tables, one without cannot be updated.
ALTER TABLE holodeck.format ADD PRIMARY KEY (version);
ALTER TABLE holodeck.mail ADD PRIMARY KEY (recipient, number);
DROP INDEX holodeck.mail_by_recipient;
