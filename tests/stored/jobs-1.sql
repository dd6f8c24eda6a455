PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE files (
        job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
        place INTEGER NOT NULL,
        path TEXT NOT NULL,
        size_bytes INTEGER NOT NULL,
        PRIMARY KEY (job, place)
    ) WITHOUT ROWID
    ;
INSERT INTO "files" VALUES('ended',0,'two.tif',1);
CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        token INTEGER NOT NULL REFERENCES tokens,
        key TEXT,
        state TEXT NOT NULL,
        size_bytes INTEGER NOT NULL,
        changed REAL NOT NULL,
        serial INTEGER UNIQUE,
        submitted REAL,
        request TEXT,
        fingerprint TEXT,
        name TEXT NOT NULL DEFAULT '',
        accession TEXT,
        rank INTEGER,
        attempt INTEGER NOT NULL DEFAULT 0,
        crashes INTEGER NOT NULL DEFAULT 0,
        held_until REAL NOT NULL DEFAULT 0,
        reason TEXT,
        scored INTEGER NOT NULL DEFAULT 0,
        result TEXT,
        UNIQUE (token, key)
    );
INSERT INTO "jobs" VALUES('ended',1,'a','done',1,1.79883752317981719971e+09,1,1.79883752317891526225e+09,'{"assay": "morphometry", "inputs": ["two.tif"], "mpp": null, "cutoffs": "", "exports": [], "case_name": "", "has_regions": false, "priority": "routine", "accession": "A-1", "slide_id": "", "case_id": ""}','0000000000000000000000000000000000000000000000000000000000000000','two','A-1',1,1,0,0.0,NULL,1,'try-1/result');
CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        role TEXT NOT NULL,
        sha256 TEXT NOT NULL UNIQUE,
        created REAL NOT NULL,
        revoked REAL
    );
INSERT INTO "tokens" VALUES(1,'scanner-1','scanner','87b04e58961f9a99d853d4046a0b5b793e7c3e4bbd21f5aca8fb17c20cdb1d8b',1.79883752317796659467e+09,NULL);
CREATE INDEX jobs_by_turn ON jobs (state, rank, serial);
CREATE INDEX jobs_by_age ON jobs (state, changed);
CREATE INDEX jobs_by_token ON jobs (token, serial);
CREATE INDEX jobs_by_accession ON jobs (accession, serial);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tokens',1);
COMMIT;
