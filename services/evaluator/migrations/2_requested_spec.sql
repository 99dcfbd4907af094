-- The spec as it was asked for, which a repeat of the request must match.
ALTER TABLE experiments ADD COLUMN requested_spec BLOB
