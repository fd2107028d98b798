-- A ledger of schema 0001, as its host left it when it was killed.
BEGIN TRANSACTION;
CREATE TABLE entries (
	id TEXT NOT NULL,
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	host_id TEXT NOT NULL,
	session_id TEXT NOT NULL,
	epoch TEXT NOT NULL,
	state TEXT NOT NULL,
	identity TEXT NOT NULL,
	created DOUBLE NOT NULL,
	closed DOUBLE NOT NULL,
	expires DOUBLE,
	turn_id TEXT,
	why TEXT,
	note TEXT,
	"by" TEXT,
	fingerprint TEXT,
	unread_by TEXT,
	result TEXT,
	action TEXT,
	body TEXT,
	summary TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "entries" VALUES('5a2426134f9f','prompt','5a2426134f9f','9ec5cfc4fab48f5a','s','43046e1e86564a40','answered','{"hostId":"9ec5cfc4fab48f5a","sessionId":"s","sessionGeneration":1,"runtimeEpoch":"43046e1e86564a40","turnId":"A","promptId":"5a2426134f9f","promptKind":"approval","approvalGeneration":1,"permissionRevision":"","inputDigest":"0981a3e63c4d9c5297f4045a91501530","requestId":"5a2426134f9f","promptLegacy":false}',1.79888496973675608638e+09,1.79888496974183583259e+09,NULL,'A',NULL,NULL,'terminal','3fcf96971448791e507b5f8d1d7ca81c',NULL,'{"kind": "approval", "action": "allow", "scope": "project", "wholeSession": false}',NULL,NULL,'{"ref": "5a2426134f9f", "identity": {"hostId": "9ec5cfc4fab48f5a", "sessionId": "s", "sessionGeneration": 1, "runtimeEpoch": "43046e1e86564a40", "turnId": "A", "promptId": "5a2426134f9f", "promptKind": "approval", "approvalGeneration": 1, "permissionRevision": "", "inputDigest": "0981a3e63c4d9c5297f4045a91501530"}, "requestId": "5a2426134f9f", "agent": "main", "cwd": "/project", "project": "/project", "question": {"kind": "approval", "tool": "bash", "input": {"command": "git push"}, "source": "tool_call", "surface": "bash", "value": "git push", "message": "", "preview": null, "cwd": null, "asks": [], "forwarding": null}, "created": 1798884969.736756, "expires": null, "needsConfirmation": false, "dialogOnly": false, "state": "pending", "closed": null, "outcome": null}');
INSERT INTO "entries" VALUES('736a62dd4e4e','prompt','736a62dd4e4e','9ec5cfc4fab48f5a','s','43046e1e86564a40','pending','{"hostId":"9ec5cfc4fab48f5a","sessionId":"s","sessionGeneration":1,"runtimeEpoch":"43046e1e86564a40","turnId":"A","promptId":"736a62dd4e4e","promptKind":"approval","approvalGeneration":1,"permissionRevision":"","inputDigest":"0981a3e63c4d9c5297f4045a91501530","requestId":"736a62dd4e4e","promptLegacy":false}',1.79888496974389815326e+09,0.0,NULL,'A',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"ref":"736a62dd4e4e","identity":{"hostId":"9ec5cfc4fab48f5a","sessionId":"s","sessionGeneration":1,"runtimeEpoch":"43046e1e86564a40","turnId":"A","promptId":"736a62dd4e4e","promptKind":"approval","approvalGeneration":1,"permissionRevision":"","inputDigest":"0981a3e63c4d9c5297f4045a91501530"},"requestId":"736a62dd4e4e","agent":"main","cwd":"/project","project":"/project","question":{"kind":"approval","tool":"bash","input":{"command":"git push"},"source":"tool_call","surface":"bash","value":"git push","message":"","preview":null,"cwd":null,"asks":[],"forwarding":null},"created":1798884969.7438982,"expires":null,"needsConfirmation":false,"dialogOnly":false,"state":"pending","closed":null,"outcome":null}','{"ref": "736a62dd4e4e", "identity": {"hostId": "9ec5cfc4fab48f5a", "sessionId": "s", "sessionGeneration": 1, "runtimeEpoch": "43046e1e86564a40", "turnId": "A", "promptId": "736a62dd4e4e", "promptKind": "approval", "approvalGeneration": 1, "permissionRevision": "", "inputDigest": "0981a3e63c4d9c5297f4045a91501530"}, "requestId": "736a62dd4e4e", "agent": "main", "cwd": "/project", "project": "/project", "question": {"kind": "approval", "tool": "bash", "input": {"command": "git push"}, "source": "tool_call", "surface": "bash", "value": "git push", "message": "", "preview": null, "cwd": null, "asks": [], "forwarding": null}, "created": 1798884969.7438982, "expires": null, "needsConfirmation": false, "dialogOnly": false, "state": "pending", "closed": null, "outcome": null}');
INSERT INTO "entries" VALUES('e53a5f430b8d','form','a662bc6a43859d46cf033a3336963972:panel','9ec5cfc4fab48f5a','s','43046e1e86564a40','open','{"pluginId":"deploy","surfaceId":"panel","sessionId":"s","generation":1,"formInstanceId":"e53a5f430b8d"}',1.79888496974469804757e+09,0.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"identity":{"pluginId":"deploy","surfaceId":"panel","sessionId":"s","generation":1,"formInstanceId":"e53a5f430b8d"},"title":"","message":"","fields":[{"key":"name","label":"name","kind":"input","options":[],"default":null,"required":false}],"agent":"main","project":"/project","blocking":false,"created":1798884969.744698,"expires":null,"state":"open"}');
INSERT INTO "entries" VALUES('59de1d5f647e270c6b6c0efae93de129','ticket','m1','9ec5cfc4fab48f5a','s','43046e1e86564a40','admitted','{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","messageId":"m1","state":"queued","why":null}',1798884969.74588,1.79888496974664783482e+09,NULL,'A',NULL,NULL,NULL,'b68967ad0990421a7c1baf53b62184ac',NULL,NULL,NULL,NULL,'{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","messageId":"m1","text":"Run the tests first","attachments":[],"placement":"current_turn","by":null,"created":1798884969.74588,"disposition":"steering","startedTurnId":null,"state":"queued","turnId":null,"why":null}');
INSERT INTO "entries" VALUES('af0b4d432c9d161891a09a0816d2b8bc','ticket','m2','9ec5cfc4fab48f5a','s','43046e1e86564a40','queued','{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","messageId":"m2","state":"queued","why":null}',1.79888496974683594707e+09,0.0,NULL,NULL,NULL,NULL,NULL,'a89b4f6cbaab3c54f3c0fc2ea2a2ef86',NULL,NULL,NULL,'{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","messageId":"m2","text":"Then push","attachments":[],"placement":"current_turn","by":null,"created":1798884969.746836,"disposition":"steering","startedTurnId":null,"state":"queued","turnId":null,"why":null}','{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","messageId":"m2","text":"Then push","attachments":[],"placement":"current_turn","by":null,"created":1798884969.746836,"disposition":"steering","startedTurnId":null,"state":"queued","turnId":null,"why":null}');
CREATE TABLE grants (
	id TEXT NOT NULL,
	scope TEXT NOT NULL,
	target TEXT NOT NULL,
	created DOUBLE NOT NULL,
	expires DOUBLE,
	record TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "grants" VALUES('6e34b5383b2a','project','/project',1.79888496974350666998e+09,NULL,'{"id":"6e34b5383b2a","scope":"project","project":"/project","sessionId":null,"holder":null,"surface":"bash","pattern":"git push *","rule":"*","created":1798884969.7435067,"expires":null,"by":"terminal"}');
CREATE TABLE hosts (
	id TEXT NOT NULL,
	renewed DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "hosts" VALUES('9ec5cfc4fab48f5a',1.79888496972982645039e+09);
CREATE TABLE journal (
	seq INTEGER NOT NULL,
	channel TEXT NOT NULL,
	session_id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	payload TEXT NOT NULL,
	PRIMARY KEY (seq)
);
INSERT INTO "journal" VALUES(1,'sessions:changed','s',1.79888496973404765134e+09,'{"session":{"sessionId":"s","hostId":"9ec5cfc4fab48f5a","generation":1,"runtimeEpoch":"43046e1e86564a40","agent":"main","cwd":"/project","project":"/project","opened":1798884969.7340477,"closed":null,"turnId":null,"turnState":"idle","guard":{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","turnId":null,"run":0,"contextRevision":0}}}');
INSERT INTO "journal" VALUES(2,'sessions:changed','s',1.79888496973630714415e+09,'{"session":{"sessionId":"s","hostId":"9ec5cfc4fab48f5a","generation":1,"runtimeEpoch":"43046e1e86564a40","agent":"main","cwd":"/project","project":"/project","opened":1798884969.7340477,"closed":null,"turnId":"A","turnState":"running","guard":{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","turnId":"A","run":1,"contextRevision":0}}}');
INSERT INTO "journal" VALUES(3,'prompts:opened','s',1.79888496974037957187e+09,'{"hostId":"9ec5cfc4fab48f5a","sessionId":"s","sessionGeneration":1,"runtimeEpoch":"43046e1e86564a40","turnId":"A","promptId":"5a2426134f9f","promptKind":"approval","approvalGeneration":1,"permissionRevision":"","inputDigest":"0981a3e63c4d9c5297f4045a91501530","requestId":"5a2426134f9f","promptLegacy":false}');
INSERT INTO "journal" VALUES(4,'prompts:closed','s',1.79888496974183583259e+09,'{"hostId":"9ec5cfc4fab48f5a","sessionId":"s","sessionGeneration":1,"runtimeEpoch":"43046e1e86564a40","turnId":"A","promptId":"5a2426134f9f","promptKind":"approval","approvalGeneration":1,"permissionRevision":"","inputDigest":"0981a3e63c4d9c5297f4045a91501530","requestId":"5a2426134f9f","promptLegacy":false,"state":"answered","why":null,"by":"terminal"}');
INSERT INTO "journal" VALUES(5,'prompts:opened','s',1.79888496974405813219e+09,'{"hostId":"9ec5cfc4fab48f5a","sessionId":"s","sessionGeneration":1,"runtimeEpoch":"43046e1e86564a40","turnId":"A","promptId":"736a62dd4e4e","promptKind":"approval","approvalGeneration":1,"permissionRevision":"","inputDigest":"0981a3e63c4d9c5297f4045a91501530","requestId":"736a62dd4e4e","promptLegacy":false}');
INSERT INTO "journal" VALUES(6,'forms:published','s',1.7988849697451877594e+09,'{"pluginId":"deploy","surfaceId":"panel","sessionId":"s","generation":1,"formInstanceId":"e53a5f430b8d"}');
INSERT INTO "journal" VALUES(7,'steering:message_admission','s',1.79888496974664783482e+09,'{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","messageId":"m1","state":"admitted","turnId":"A","why":null}');
INSERT INTO "journal" VALUES(8,'sessions:changed','s',1.79888496974664783482e+09,'{"session":{"sessionId":"s","hostId":"9ec5cfc4fab48f5a","generation":1,"runtimeEpoch":"43046e1e86564a40","agent":"main","cwd":"/project","project":"/project","opened":1798884969.7340477,"closed":null,"turnId":"A","turnState":"running","guard":{"sessionId":"s","runtimeEpoch":"43046e1e86564a40","turnId":"A","run":1,"contextRevision":1}}}');
CREATE TABLE ledger_version (
	version_num TEXT NOT NULL,
	PRIMARY KEY (version_num)
);
INSERT INTO "ledger_version" VALUES('0001');
CREATE TABLE sessions (
	id TEXT NOT NULL,
	host_id TEXT NOT NULL,
	generation INTEGER NOT NULL,
	epoch TEXT NOT NULL,
	about TEXT NOT NULL,
	starts_turns INTEGER NOT NULL,
	opened DOUBLE NOT NULL,
	closed DOUBLE NOT NULL,
	turn_id TEXT,
	turn_state TEXT NOT NULL,
	run BIGINT NOT NULL,
	revision BIGINT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "sessions" VALUES('s','9ec5cfc4fab48f5a',1,'43046e1e86564a40','{"agent": "main", "cwd": "/project", "project": "/project"}',1,1.79888496973404765134e+09,0.0,'A','running',1,1);
CREATE TABLE tokens (
	name TEXT NOT NULL,
	role TEXT NOT NULL,
	digest TEXT NOT NULL,
	created DOUBLE NOT NULL,
	PRIMARY KEY (name),
	UNIQUE (digest)
);
CREATE INDEX sessions_by_age ON sessions (closed);
CREATE INDEX entries_by_age ON entries (kind, closed, created);
CREATE INDEX entries_unread ON entries (unread_by) WHERE unread_by IS NOT NULL;
CREATE INDEX entries_by_name ON entries (name, created);
CREATE INDEX entries_by_session ON entries (session_id, kind, closed, created);
CREATE INDEX grants_by_target ON grants (target);
COMMIT;
