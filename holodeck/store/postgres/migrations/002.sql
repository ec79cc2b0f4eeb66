-- A batch can replace the earlier ones, which takes only a new function.

-- Every table has a key. Where a publication covers all tables, one without cannot be updated.
ALTER TABLE holodeck.format ADD PRIMARY KEY (version);
ALTER TABLE holodeck.mail ADD PRIMARY KEY (recipient, number);
DROP INDEX holodeck.mail_by_recipient;

-- A listing shows a status. It is empty while it is unknown, and null in a tombstone.
ALTER TABLE holodeck.journals ADD COLUMN status text COLLATE "C" DEFAULT '';
UPDATE holodeck.journals SET status = NULL WHERE updated_at IS NULL;
CREATE INDEX journals_by_status ON holodeck.journals (agent, kind, status, owner, updated_at, id)
WHERE status IS NOT NULL;

-- A query names the condition of the index that it is meant for, and so cannot be given the other.
-- Where most sessions have one status, the planner would go through them all to find a rare one.
DROP INDEX holodeck.journals_by_time;
CREATE INDEX journals_by_time ON holodeck.journals (agent, owner, kind, updated_at, id)
WHERE title IS NOT NULL;

-- Operators list all owners' sessions, with what each has cost and how its replies are rated.
ALTER TABLE holodeck.journals ADD COLUMN cost float8 NOT NULL DEFAULT 0,
    ADD COLUMN up integer NOT NULL DEFAULT 0, ADD COLUMN down integer NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_recent ON holodeck.journals (agent, updated_at, owner, id)
INCLUDE (status, up, down, number) WHERE kind = 'session' AND updated_at IS NOT NULL;
CREATE INDEX sessions_by_cost ON holodeck.journals (agent, cost, updated_at, owner, id)
INCLUDE (status, up, down, number) WHERE kind = 'session' AND updated_at IS NOT NULL;
