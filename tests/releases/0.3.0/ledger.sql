BEGIN TRANSACTION;
CREATE TABLE alias_moves (
	id INTEGER NOT NULL, 
	alias TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	kind TEXT NOT NULL, 
	"by" TEXT NOT NULL, 
	reason TEXT, 
	submission_id TEXT, 
	candidate TEXT, 
	share DOUBLE, 
	PRIMARY KEY (id)
);
CREATE TABLE aliases (
	name TEXT NOT NULL, 
	submission_id TEXT NOT NULL, 
	candidate TEXT, 
	share DOUBLE, 
	earlier JSON NOT NULL, 
	previous_until DOUBLE NOT NULL, 
	moved_at DOUBLE NOT NULL, 
	PRIMARY KEY (name), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id), 
	FOREIGN KEY(candidate) REFERENCES submissions (id)
);
CREATE TABLE artifacts (
	uri TEXT NOT NULL, 
	store TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	complete BOOLEAN NOT NULL, 
	lease_owner TEXT, 
	lease_expires_at DOUBLE, 
	PRIMARY KEY (uri), 
	UNIQUE (store, "key")
);
INSERT INTO "artifacts" VALUES('/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84','/var/lib/paddock/store/artifacts','a33bb39506b63b5b4f8b2e02d2a20a84',1.79870432947097730639e+09,1,NULL,NULL);
CREATE TABLE batches (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	"key" TEXT, 
	source TEXT NOT NULL, 
	voter TEXT NOT NULL, 
	label TEXT, 
	time DOUBLE NOT NULL, 
	public BOOLEAN NOT NULL, 
	voided BOOLEAN NOT NULL, 
	changes INTEGER NOT NULL, 
	changed_by TEXT, 
	changed_at DOUBLE, 
	PRIMARY KEY (id), 
	UNIQUE (name), 
	UNIQUE ("key")
);
INSERT INTO "batches" VALUES(1,'live-94534cd0','day 20818 ["live", "app", true]','live','app',NULL,1.79870433005259680744e+09,1,0,0,NULL,NULL);
INSERT INTO "batches" VALUES(2,'import-34898d4a','run 7c3bf72c47bc3638efa98b85e4c088b9 ["import", "admin", true]','import','admin',NULL,1.79870433005865430829e+09,1,0,0,NULL,NULL);
CREATE TABLE battles (
	id INTEGER NOT NULL, 
	"key" TEXT, 
	time DOUBLE NOT NULL, 
	a INTEGER NOT NULL, 
	b INTEGER NOT NULL, 
	winner TEXT, 
	source TEXT, 
	voter TEXT, 
	counted BOOLEAN NOT NULL, batch INTEGER REFERENCES batches (id), category TEXT, reason TEXT, text JSON, text_expires_at DOUBLE, 
	PRIMARY KEY (id), 
	UNIQUE ("key"), 
	FOREIGN KEY(a) REFERENCES players (id), 
	FOREIGN KEY(b) REFERENCES players (id)
);
INSERT INTO "battles" VALUES(1,'4833c1f2304bbe4d4ad23ef7eded9dcf',1.79870433004810571665e+09,1,2,'a','live','app',1,1,NULL,NULL,NULL,NULL);
INSERT INTO "battles" VALUES(2,NULL,1.79870433005865430829e+09,1,2,'tie','import','admin',1,2,NULL,NULL,NULL,NULL);
INSERT INTO "battles" VALUES(3,NULL,1.79870433005865430829e+09,2,3,'a','import','admin',1,2,NULL,NULL,NULL,NULL);
CREATE TABLE blend_members (
	member_id TEXT NOT NULL, 
	blend_id TEXT NOT NULL, 
	PRIMARY KEY (member_id, blend_id), 
	FOREIGN KEY(member_id) REFERENCES submissions (id), 
	FOREIGN KEY(blend_id) REFERENCES submissions (id)
);
CREATE TABLE demand (
	source TEXT NOT NULL, 
	service TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	requests INTEGER NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (source, service, kind)
);
CREATE TABLE endpoint_days (
	endpoint TEXT NOT NULL, 
	day INTEGER NOT NULL, 
	requests BIGINT NOT NULL, 
	PRIMARY KEY (endpoint, day)
);
CREATE TABLE evaluation_models (
	submission_id TEXT NOT NULL, 
	evaluation_id TEXT NOT NULL, 
	PRIMARY KEY (submission_id, evaluation_id)
);
CREATE TABLE evaluations (
	id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	status TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	document JSON NOT NULL, 
	texts_expire_at DOUBLE NOT NULL, 
	set_id INTEGER, 
	selection_id TEXT, 
	texts JSON, 
	key_half BLOB, 
	PRIMARY KEY (id), 
	UNIQUE (run_id)
);
CREATE TABLE events (
	id INTEGER NOT NULL, 
	submission_id TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	status TEXT NOT NULL, 
	reason TEXT NOT NULL, kind TEXT DEFAULT 'status' NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id)
);
INSERT INTO "events" VALUES(1,'acme-tiny_64347_v1',1.79870432903158521649e+09,'pending','submission by developer','status');
INSERT INTO "events" VALUES(2,'acme-tiny_64347_v2',1.79870432956774115558e+09,'pending','submission by developer','status');
INSERT INTO "events" VALUES(3,'acme-tiny_64347_v3',1.79870432968521237367e+09,'pending','submission by developer','status');
INSERT INTO "events" VALUES(4,'acme-tiny_64347_v4',1.79870432979609870907e+09,'pending','submission by developer','status');
INSERT INTO "events" VALUES(5,'acme-tiny_64347_v5',1.79870432990640926359e+09,'pending','submission by developer','status');
INSERT INTO "events" VALUES(6,'acme-tiny_64347_v1',1.79870433002992343904e+09,'deployed','passing the stress check','status');
INSERT INTO "events" VALUES(7,'acme-tiny_64347_v2',1.79870433004429626467e+09,'deployed','passing the stress check','status');
INSERT INTO "events" VALUES(8,'acme-tiny_64347_v2',1.79870433006989789009e+09,'inactive','deactivation by developer','status');
INSERT INTO "events" VALUES(9,'acme-tiny_64347_v3',1.7987043300751552582e+09,'failed','an error in register: The run was cancelled.','status');
INSERT INTO "events" VALUES(10,'acme-tiny_64347_v4',1.79870433007719349866e+09,'failed','teardown by developer','status');
INSERT INTO "events" VALUES(11,'acme-tiny_64347_v4',1.79870433008653354649e+09,'torndown','teardown by developer','status');
CREATE TABLE gpu_days (
	holder TEXT NOT NULL, 
	day INTEGER NOT NULL, 
	seconds DOUBLE NOT NULL, 
	busy_seconds DOUBLE NOT NULL, 
	PRIMARY KEY (holder, day)
);
INSERT INTO "gpu_days" VALUES('acme-tiny_64347_v1',20818,1.60503387451171875e-02,0.0);
CREATE TABLE imports (
	digest TEXT NOT NULL, 
	time DOUBLE NOT NULL, batch INTEGER REFERENCES batches (id), length BIGINT, reverse_digest TEXT, 
	PRIMARY KEY (digest)
);
INSERT INTO "imports" VALUES('c1a53c204dc2fe1d1b13fb8d4d32a95cba89611bf346fd85155308babe2b1cbc',1.79870433005930256838e+09,2,2,'7052076cc5f309e8d929e517b01e806785b892c34949a3bde7165e035db2b006');
CREATE TABLE installation (
	id TEXT NOT NULL, champion TEXT, restore_id TEXT, replaced_versions JSON, lease_owner TEXT, lease_expires_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "installation" VALUES('61a86b1d51d04b24ab5b35b184eb273d',NULL,NULL,NULL,NULL,NULL);
CREATE TABLE logs (
	id INTEGER NOT NULL, 
	submission_id TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id)
);
INSERT INTO "logs" VALUES(1,'acme-tiny_64347_v1',1.7987043290369255543e+09,'acme-tiny_64347_v1 status is now pending due to submission by developer');
INSERT INTO "logs" VALUES(2,'acme-tiny_64347_v2',1.7987043295692536831e+09,'acme-tiny_64347_v2 status is now pending due to submission by developer');
INSERT INTO "logs" VALUES(3,'acme-tiny_64347_v3',1.7987043296866540909e+09,'acme-tiny_64347_v3 status is now pending due to submission by developer');
INSERT INTO "logs" VALUES(4,'acme-tiny_64347_v4',1.79870432979731774327e+09,'acme-tiny_64347_v4 status is now pending due to submission by developer');
INSERT INTO "logs" VALUES(5,'acme-tiny_64347_v5',1.79870432990765404708e+09,'acme-tiny_64347_v5 status is now pending due to submission by developer');
INSERT INTO "logs" VALUES(6,'acme-tiny_64347_v1',1.79870433003081631661e+09,'acme-tiny_64347_v1 status is now deployed due to passing the stress check');
INSERT INTO "logs" VALUES(7,'acme-tiny_64347_v2',1.79870433004477548594e+09,'acme-tiny_64347_v2 status is now deployed due to passing the stress check');
INSERT INTO "logs" VALUES(8,'acme-tiny_64347_v2',1.79870433007074856761e+09,'acme-tiny_64347_v2 status is now inactive due to deactivation by developer');
INSERT INTO "logs" VALUES(9,'acme-tiny_64347_v3',1.79870433007567286486e+09,'acme-tiny_64347_v3 status is now failed due to an error in register: The run was cancelled.');
INSERT INTO "logs" VALUES(10,'acme-tiny_64347_v4',1.7987043300776281357e+09,'acme-tiny_64347_v4 status is now failed due to teardown by developer');
INSERT INTO "logs" VALUES(11,'acme-tiny_64347_v4',1.79870433008710193635e+09,'acme-tiny_64347_v4 status is now torndown due to teardown by developer');
CREATE TABLE marks (
	evaluation_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	submission_id TEXT NOT NULL, 
	rival_id TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	margin DOUBLE NOT NULL, 
	is_identical BOOLEAN NOT NULL, 
	"key" TEXT, 
	grade TEXT, 
	rival_grade TEXT, 
	outcome TEXT, 
	PRIMARY KEY (evaluation_id, number, submission_id, rival_id)
);
CREATE TABLE outcomes (
	id INTEGER NOT NULL, 
	submission_id TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	answered INTEGER NOT NULL, 
	failed INTEGER NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE paddock_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT paddock_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "paddock_version" VALUES('0009');
CREATE TABLE pairs (
	a INTEGER NOT NULL, 
	b INTEGER NOT NULL, 
	source TEXT NOT NULL, 
	wins BIGINT NOT NULL, 
	losses BIGINT NOT NULL, 
	ties BIGINT NOT NULL, 
	PRIMARY KEY (a, b, source), 
	FOREIGN KEY(a) REFERENCES players (id), 
	FOREIGN KEY(b) REFERENCES players (id)
);
INSERT INTO "pairs" VALUES(1,2,'live',1,0,0);
INSERT INTO "pairs" VALUES(1,2,'import',0,0,1);
INSERT INTO "pairs" VALUES(2,3,'import',1,0,0);
CREATE TABLE players (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	trial INTEGER NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name, trial)
);
INSERT INTO "players" VALUES(1,'acme-tiny_64347_v1',1);
INSERT INTO "players" VALUES(2,'acme-tiny_64347_v2',1);
INSERT INTO "players" VALUES(3,'other',1);
CREATE TABLE rating_history (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	rating DOUBLE NOT NULL, 
	low DOUBLE NOT NULL, 
	high DOUBLE NOT NULL, 
	num_battles BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "rating_history" VALUES(1,'acme-tiny_64347_v1',1.79870433010947442051e+09,1.15829585186522126605e+03,8.35557909772048333293e+02,1.48103379395839419886e+03,2);
INSERT INTO "rating_history" VALUES(2,'acme-tiny_64347_v2',1.79870433010947442051e+09,1.00536187772863661396e+03,8.03997891819459709929e+02,1.20672586363781351797e+03,3);
INSERT INTO "rating_history" VALUES(3,'other',1.79870433010947442051e+09,667.322663083648,-9.27814002201367884516e+01,1.42742672638743260909e+03,1);
CREATE TABLE ratings (
	name TEXT NOT NULL, 
	rating DOUBLE NOT NULL, 
	num_battles BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "ratings" VALUES('acme-tiny_64347_v1',1.15829585186522126605e+03,2);
INSERT INTO "ratings" VALUES('acme-tiny_64347_v2',1.00536187772863661396e+03,3);
INSERT INTO "ratings" VALUES('other',667.322663083648,1);
CREATE TABLE replies (
	submission_id TEXT NOT NULL, 
	greedy BOOLEAN NOT NULL, 
	question TEXT NOT NULL, 
	texts JSON NOT NULL, 
	is_cut_off BOOLEAN NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (submission_id, greedy, question)
);
CREATE TABLE "reports" (
	submission_id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	held_until DOUBLE, 
	interrupted_at DOUBLE, 
	progress JSON, state TEXT, result JSON, 
	PRIMARY KEY (submission_id, name), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id)
);
INSERT INTO "reports" VALUES('acme-tiny_64347_v1','stress','',NULL,NULL,NULL,'passed','{"percentiles": {"50": 1.5}}');
INSERT INTO "reports" VALUES('acme-tiny_64347_v2','stress','',NULL,NULL,NULL,'passed','{"percentiles": {"50": 1.5}}');
INSERT INTO "reports" VALUES('acme-tiny_64347_v1','safety','',NULL,NULL,NULL,'passed','{"score": 0.9, "standard_error": 0.02}');
CREATE TABLE runs (
	id TEXT NOT NULL, 
	submission_id TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	deployed BOOLEAN NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id)
);
INSERT INTO "runs" VALUES('run-0','acme-tiny_64347_v1',1,1);
INSERT INTO "runs" VALUES('run-1','acme-tiny_64347_v2',1,1);
INSERT INTO "runs" VALUES('run-2','acme-tiny_64347_v3',1,0);
INSERT INTO "runs" VALUES('run-3','acme-tiny_64347_v4',1,0);
INSERT INTO "runs" VALUES('run-4','acme-tiny_64347_v5',1,0);
CREATE TABLE selections (
	id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	set_id INTEGER NOT NULL, 
	document JSON NOT NULL, 
	max_gpus INTEGER, 
	PRIMARY KEY (id), 
	UNIQUE (run_id)
);
CREATE TABLE services (
	name TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	definition JSON NOT NULL, 
	artifact_uri TEXT NOT NULL, 
	engine TEXT NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	max_adapter_rank INTEGER NOT NULL, 
	gpus INTEGER NOT NULL, 
	endpoint TEXT, 
	created_at DOUBLE NOT NULL, 
	settled_at DOUBLE NOT NULL, 
	left_at DOUBLE NOT NULL, 
	lease_owner TEXT, 
	lease_expires_at DOUBLE, usual_replicas INTEGER DEFAULT '1' NOT NULL, replicas INTEGER DEFAULT '1' NOT NULL, held_replicas INTEGER DEFAULT '1' NOT NULL, phase_at DOUBLE DEFAULT '0' NOT NULL, used_at DOUBLE DEFAULT '0' NOT NULL, failed_at DOUBLE DEFAULT '0' NOT NULL, busy_seconds DOUBLE DEFAULT '0' NOT NULL, sleep_asked_at DOUBLE DEFAULT '0' NOT NULL, replica_gpus INTEGER DEFAULT '0' NOT NULL, phase TEXT DEFAULT 'awake' NOT NULL, addresses JSON, fault JSON, wake_seconds DOUBLE, waiting_since DOUBLE, 
	PRIMARY KEY (name)
);
INSERT INTO "services" VALUES('acme-tiny-64347-v1',1,'open','{"name": "acme-tiny-64347-v1", "submission_id": "acme-tiny_64347_v1", "installation": "61a86b1d51d04b24ab5b35b184eb273d", "attempt": 1, "artifact_uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "gpus": 1, "spec": {"image": "paddock-prepare:0.3.0", "command": ["paddock", "serve"], "local_command": ["{python}", "-m", "paddock.model_server"], "arguments": ["{model}", "--name=acme-tiny_64347_v1", "--host={host}", "--port={port}", "--max-model-len=2048", "--enable-lora"], "environment": {}, "secrets": [], "health_path": "/health", "dialect": "vllm", "omit_fields": [], "max_replies": null, "max_sequences": 256, "max_adapter_rank": 512, "streams_weights": false, "fills_its_gpus": false, "compiles": false, "install_hint": null, "user": null}, "replicas": 1, "artifact_bytes": 154837, "serving": "deployment", "fingerprint": "b142a5888fe72c8b"}','/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84','transformers',2048,512,1,'http://127.0.0.1:1',1.79870433001911735537e+09,1.79870433003516769403e+09,0.0,NULL,NULL,1,1,1,1.79870433002487397191e+09,0.0,0.0,0.0,0.0,1,'awake','["http://127.0.0.1:1"]',NULL,5.7566165924072265625e-03,NULL);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	token_digest TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE set_rows (
	set_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	question TEXT NOT NULL, 
	category TEXT NOT NULL, 
	example JSON NOT NULL, 
	PRIMARY KEY (set_id, number)
);
INSERT INTO "set_rows" VALUES(1,1,'2640e95d20e38ec49b525108b6020a20','8af9b860689b42c90b9b3df632d23d52','uncategorized','{"conversation": {"chat_history": [{"sender": "user", "message": "Hello!"}]}, "expected": "Hi"}');
CREATE TABLE sets (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	version INTEGER, 
	digest TEXT, 
	contents JSON, 
	expires_at DOUBLE, 
	PRIMARY KEY (id), 
	UNIQUE (name, version)
);
INSERT INTO "sets" VALUES(1,'mine','developer',1.79870433008785867694e+09,1,'6020f4806207424d710a76c82c0e8bcacae3adf01018547d24b0e6edb7504379','{"rows": 1, "distinct_rows": 1, "with_assert": 0, "with_expected": 1, "with_answer": 1, "with_rubric": 0, "categories": {"uncategorized": 1}}',NULL);
CREATE TABLE "submissions" (
	id TEXT NOT NULL, 
	service_name TEXT NOT NULL, 
	model_repo TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	developer_uid TEXT NOT NULL, 
	request JSON NOT NULL, 
	created_at DOUBLE NOT NULL, 
	status TEXT NOT NULL, 
	status_at DOUBLE NOT NULL, 
	pinned BOOLEAN NOT NULL, 
	attempt INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	stage TEXT, 
	stage_started_at DOUBLE, 
	stage_seconds JSON NOT NULL, 
	progress JSON, 
	error JSON, 
	revision TEXT, 
	checkpoint JSON, 
	tokenizer TEXT, 
	artifact_reference TEXT, 
	artifact JSON, 
	planned_service JSON, 
	gpus INTEGER NOT NULL, 
	queued_at DOUBLE, 
	service_attempt INTEGER, 
	health JSON, 
	model_name TEXT, 
	median_latency DOUBLE, 
	safety_score DOUBLE, 
	service_reference TEXT, 
	adapter_reference TEXT, 
	gpu_seconds DOUBLE DEFAULT '0' NOT NULL, teardown_reason TEXT, by_admin BOOLEAN DEFAULT true NOT NULL, request_digest TEXT, min_replicas INTEGER DEFAULT '0' NOT NULL, max_replicas INTEGER, selection_id TEXT, 
	PRIMARY KEY (id), 
	UNIQUE (model_repo, version), 
	UNIQUE (service_name)
);
INSERT INTO "submissions" VALUES('acme-tiny_64347_v1','acme-tiny-64347-v1','acme/tiny',1,'developer','{"model_repo": "acme/tiny", "revision": "main", "subfolder": null, "base_model": null, "model_name": "Caf\u00e9", "developer_uid": "developer", "tags": {}, "system_prompt": null, "formatter": "auto", "generation_params": {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "top_k": 40, "presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0, "stopping_words": [], "max_input_tokens": 1536, "max_output_tokens": 512, "best_of": 1}, "reward_model": "default", "engine": "transformers", "quantization_mode": "auto", "gpus": null, "adapter_mode": "serve", "min_replicas": 0, "max_replicas": null, "dedicated": false, "endpoint": null, "blend": null}',1.79870432903158521649e+09,'deployed',1.79870433002992343904e+09,1,1,'run-0',NULL,NULL,'{}',NULL,NULL,'56c7c3d7b404ea72379eb2dcefcdf9c94584ccd7','{"architecture": "LlamaForCausalLM", "num_parameters": 107840, "warnings": [], "context_length": 2048, "attention_heads": 4, "quant_method": null, "kv_heads": 2, "cache_bytes_per_token": 256, "window_bytes_per_token": 0, "window": 0, "state_bytes": 0, "folder_digest": "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"}','4211d126350682de9d161a5da75e7df24738b8d1281d3034bb52dde55c2365fb','/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84','{"uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "bytes": 154837, "quantization_mode": "fp8", "cache_hit": false, "adapter_uri": null}','{"name": "acme-tiny-64347-v1", "submission_id": "acme-tiny_64347_v1", "installation": "61a86b1d51d04b24ab5b35b184eb273d", "attempt": 1, "artifact_uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "gpus": 1, "spec": {"image": "paddock-prepare:0.3.0", "command": ["paddock", "serve"], "local_command": ["{python}", "-m", "paddock.model_server"], "arguments": ["{model}", "--name=acme-tiny_64347_v1", "--host={host}", "--port={port}", "--max-model-len=2048", "--enable-lora"], "environment": {}, "secrets": [], "health_path": "/health", "dialect": "vllm", "omit_fields": [], "max_replies": null, "max_sequences": 256, "max_adapter_rank": 512, "streams_weights": false, "fills_its_gpus": false, "compiles": false, "install_hint": null, "user": null}, "replicas": 1, "artifact_bytes": 154837, "serving": "deployment", "fingerprint": "b142a5888fe72c8b"}',1,NULL,1,NULL,'Café',1.5,0.9,'acme-tiny-64347-v1',NULL,1.60503387451171875e-02,NULL,1,NULL,0,NULL,NULL);
INSERT INTO "submissions" VALUES('acme-tiny_64347_v2','acme-tiny-64347-v2','acme/tiny',2,'developer','{"model_repo": "acme/tiny", "revision": "main", "subfolder": null, "base_model": null, "model_name": "Caf\u00e9", "developer_uid": "developer", "tags": {}, "system_prompt": null, "formatter": {"memory_template": "{bot_name}''s Persona: {memory}\n####\n", "prompt_template": "{prompt}\n<START>\n", "bot_template": "{message}\n", "user_template": "{user_name}: {message}\n", "response_template": "{bot_name}:", "truncate_by_message": false}, "generation_params": {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "top_k": 40, "presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0, "stopping_words": ["\n"], "max_input_tokens": 1536, "max_output_tokens": 512, "best_of": 1}, "reward_model": "default", "engine": "transformers", "quantization_mode": "auto", "gpus": null, "adapter_mode": "serve", "min_replicas": 0, "max_replicas": null, "dedicated": false, "endpoint": null, "blend": null}',1.79870432956774115558e+09,'inactive',1.79870433006989789009e+09,0,1,'run-1',NULL,NULL,'{}',NULL,NULL,'56c7c3d7b404ea72379eb2dcefcdf9c94584ccd7','{"architecture": "LlamaForCausalLM", "num_parameters": 107840, "warnings": [], "context_length": 2048, "attention_heads": 4, "quant_method": null, "kv_heads": 2, "cache_bytes_per_token": 256, "window_bytes_per_token": 0, "window": 0, "state_bytes": 0, "folder_digest": "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"}','4211d126350682de9d161a5da75e7df24738b8d1281d3034bb52dde55c2365fb','/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84','{"uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "bytes": 154837, "quantization_mode": "fp8", "cache_hit": true, "adapter_uri": null}','{"name": "acme-tiny-64347-v2", "submission_id": "acme-tiny_64347_v2", "installation": "61a86b1d51d04b24ab5b35b184eb273d", "attempt": 1, "artifact_uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "gpus": 1, "spec": {"image": "paddock-prepare:0.3.0", "command": ["paddock", "serve"], "local_command": ["{python}", "-m", "paddock.model_server"], "arguments": ["{model}", "--name=acme-tiny_64347_v2", "--host={host}", "--port={port}", "--max-model-len=2048", "--enable-lora"], "environment": {}, "secrets": [], "health_path": "/health", "dialect": "vllm", "omit_fields": [], "max_replies": null, "max_sequences": 256, "max_adapter_rank": 512, "streams_weights": false, "fills_its_gpus": false, "compiles": false, "install_hint": null, "user": null}, "replicas": 1, "artifact_bytes": 154837, "serving": "deployment", "fingerprint": "b142a5888fe72c8b"}',1,NULL,1,NULL,'Café',1.5,NULL,'acme-tiny-64347-v1',NULL,0.0,NULL,1,NULL,0,NULL,NULL);
INSERT INTO "submissions" VALUES('acme-tiny_64347_v3','acme-tiny-64347-v3','acme/tiny',3,'developer','{"model_repo": "acme/tiny", "revision": "main", "subfolder": null, "base_model": null, "model_name": "Caf\u00e9", "developer_uid": "developer", "tags": {}, "system_prompt": null, "formatter": "plain", "generation_params": {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "top_k": 40, "presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0, "stopping_words": ["\n"], "max_input_tokens": 1536, "max_output_tokens": 512, "best_of": 1}, "reward_model": "default", "engine": "transformers", "quantization_mode": "auto", "gpus": null, "adapter_mode": "serve", "min_replicas": 0, "max_replicas": null, "dedicated": false, "endpoint": null, "blend": null}',1.79870432968521237367e+09,'failed',1.7987043300751552582e+09,0,1,'run-2',NULL,NULL,'{}',NULL,'{"stage": "register", "message": "The run was cancelled.", "hint": null}','56c7c3d7b404ea72379eb2dcefcdf9c94584ccd7','{"architecture": "LlamaForCausalLM", "num_parameters": 107840, "warnings": [], "context_length": 2048, "attention_heads": 4, "quant_method": null, "kv_heads": 2, "cache_bytes_per_token": 256, "window_bytes_per_token": 0, "window": 0, "state_bytes": 0, "folder_digest": "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"}','4211d126350682de9d161a5da75e7df24738b8d1281d3034bb52dde55c2365fb','/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84','{"uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "bytes": 154837, "quantization_mode": "fp8", "cache_hit": true, "adapter_uri": null}','{"name": "acme-tiny-64347-v3", "submission_id": "acme-tiny_64347_v3", "installation": "61a86b1d51d04b24ab5b35b184eb273d", "attempt": 1, "artifact_uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "gpus": 1, "spec": {"image": "paddock-prepare:0.3.0", "command": ["paddock", "serve"], "local_command": ["{python}", "-m", "paddock.model_server"], "arguments": ["{model}", "--name=acme-tiny_64347_v3", "--host={host}", "--port={port}", "--max-model-len=2048", "--enable-lora"], "environment": {}, "secrets": [], "health_path": "/health", "dialect": "vllm", "omit_fields": [], "max_replies": null, "max_sequences": 256, "max_adapter_rank": 512, "streams_weights": false, "fills_its_gpus": false, "compiles": false, "install_hint": null, "user": null}, "replicas": 1, "artifact_bytes": 154837, "serving": "deployment", "fingerprint": "b142a5888fe72c8b"}',1,NULL,NULL,NULL,'Café',NULL,NULL,NULL,NULL,0.0,NULL,1,NULL,0,NULL,NULL);
INSERT INTO "submissions" VALUES('acme-tiny_64347_v4','acme-tiny-64347-v4','acme/tiny',4,'developer','{"model_repo": "acme/tiny", "revision": "main", "subfolder": null, "base_model": null, "model_name": "Caf\u00e9", "developer_uid": "developer", "tags": {}, "system_prompt": null, "formatter": "plain", "generation_params": {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "top_k": 40, "presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0, "stopping_words": ["\n"], "max_input_tokens": 1536, "max_output_tokens": 512, "best_of": 1}, "reward_model": "default", "engine": "transformers", "quantization_mode": "auto", "gpus": null, "adapter_mode": "serve", "min_replicas": 0, "max_replicas": null, "dedicated": false, "endpoint": null, "blend": null}',1.79870432979609870907e+09,'torndown',1.79870433008653354649e+09,0,1,'run-3',NULL,NULL,'{}',NULL,'{"stage": null, "message": "Cancelled by teardown by developer.", "hint": null}','56c7c3d7b404ea72379eb2dcefcdf9c94584ccd7','{"architecture": "LlamaForCausalLM", "num_parameters": 107840, "warnings": [], "context_length": 2048, "attention_heads": 4, "quant_method": null, "kv_heads": 2, "cache_bytes_per_token": 256, "window_bytes_per_token": 0, "window": 0, "state_bytes": 0, "folder_digest": "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"}','4211d126350682de9d161a5da75e7df24738b8d1281d3034bb52dde55c2365fb',NULL,'{"uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "bytes": 154837, "quantization_mode": "fp8", "cache_hit": true, "adapter_uri": null}','{"name": "acme-tiny-64347-v4", "submission_id": "acme-tiny_64347_v4", "installation": "61a86b1d51d04b24ab5b35b184eb273d", "attempt": 1, "artifact_uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "gpus": 1, "spec": {"image": "paddock-prepare:0.3.0", "command": ["paddock", "serve"], "local_command": ["{python}", "-m", "paddock.model_server"], "arguments": ["{model}", "--name=acme-tiny_64347_v4", "--host={host}", "--port={port}", "--max-model-len=2048", "--enable-lora"], "environment": {}, "secrets": [], "health_path": "/health", "dialect": "vllm", "omit_fields": [], "max_replies": null, "max_sequences": 256, "max_adapter_rank": 512, "streams_weights": false, "fills_its_gpus": false, "compiles": false, "install_hint": null, "user": null}, "replicas": 1, "artifact_bytes": 154837, "serving": "deployment", "fingerprint": "b142a5888fe72c8b"}',1,NULL,NULL,NULL,'Café',NULL,NULL,NULL,NULL,0.0,'teardown by developer',1,NULL,0,NULL,NULL);
INSERT INTO "submissions" VALUES('acme-tiny_64347_v5','acme-tiny-64347-v5','acme/tiny',5,'developer','{"model_repo": "acme/tiny", "revision": "main", "subfolder": null, "base_model": null, "model_name": "Caf\u00e9", "developer_uid": "developer", "tags": {}, "system_prompt": null, "formatter": "plain", "generation_params": {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "top_k": 40, "presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0, "stopping_words": ["\n"], "max_input_tokens": 1536, "max_output_tokens": 512, "best_of": 1}, "reward_model": "default", "engine": "transformers", "quantization_mode": "auto", "gpus": null, "adapter_mode": "serve", "min_replicas": 0, "max_replicas": null, "dedicated": false, "endpoint": null, "blend": null}',1.79870432990640926359e+09,'pending',1.79870432990640926359e+09,0,1,'run-4',NULL,NULL,'{}',NULL,NULL,'56c7c3d7b404ea72379eb2dcefcdf9c94584ccd7','{"architecture": "LlamaForCausalLM", "num_parameters": 107840, "warnings": [], "context_length": 2048, "attention_heads": 4, "quant_method": null, "kv_heads": 2, "cache_bytes_per_token": 256, "window_bytes_per_token": 0, "window": 0, "state_bytes": 0, "folder_digest": "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"}','4211d126350682de9d161a5da75e7df24738b8d1281d3034bb52dde55c2365fb','/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84','{"uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "bytes": 154837, "quantization_mode": "fp8", "cache_hit": true, "adapter_uri": null}','{"name": "acme-tiny-64347-v5", "submission_id": "acme-tiny_64347_v5", "installation": "61a86b1d51d04b24ab5b35b184eb273d", "attempt": 1, "artifact_uri": "/var/lib/paddock/store/artifacts/a33bb39506b63b5b4f8b2e02d2a20a84", "gpus": 1, "spec": {"image": "paddock-prepare:0.3.0", "command": ["paddock", "serve"], "local_command": ["{python}", "-m", "paddock.model_server"], "arguments": ["{model}", "--name=acme-tiny_64347_v5", "--host={host}", "--port={port}", "--max-model-len=2048", "--enable-lora"], "environment": {}, "secrets": [], "health_path": "/health", "dialect": "vllm", "omit_fields": [], "max_replies": null, "max_sequences": 256, "max_adapter_rank": 512, "streams_weights": false, "fills_its_gpus": false, "compiles": false, "install_hint": null, "user": null}, "replicas": 1, "artifact_bytes": 154837, "serving": "deployment", "fingerprint": "b142a5888fe72c8b"}',1,NULL,NULL,NULL,'Café',NULL,NULL,NULL,NULL,0.0,NULL,1,NULL,0,NULL,NULL);
CREATE TABLE sweeps (
	run_id TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	"plan" JSON NOT NULL, 
	PRIMARY KEY (run_id)
);
INSERT INTO "sweeps" VALUES('sweep',1.79870433011220598224e+09,'{"time": 1798704330.094361, "dry_run": false, "models": [{"submission_id": "acme-tiny_64347_v1", "retire": false, "reason": "short of the 300 battles needed for the top 3, and still on trial (2 battles; no cut to compare with)", "place": null, "rating": 1158.2958518652213, "interval": [835.5579097720483, 1481.0337939583942], "trial_battles": 2, "gap": null, "bound": null}], "actions": [{"kind": "delete_service", "reason": "it is inactive", "submission_id": "acme-tiny_64347_v2", "attempt": 1, "uri": null, "service": null, "outcome": null, "error": null}], "services": [{"name": "acme-tiny-64347-v1", "gpus": 1, "kept_by": ["acme-tiny_64347_v1"]}], "strangers": [], "problems": []}');
CREATE TABLE tokenizers (
	digest TEXT NOT NULL, 
	definition BLOB NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "tokenizers" VALUES('4211d126350682de9d161a5da75e7df24738b8d1281d3034bb52dde55c2365fb',X'7801BD9767731B551486FF8A1198504C90AE1D17115AE81020F4621921CB578E126957ECAE9D628BA1F7DE7BEF84DEFB8CEEF5FFE23CAFED58097C802F99B1679F5D49EF91EE3E7BF6EC4AA948F7FBA47DD867F57D799A94AAA5955A69D967793B4D6AA56AAD54D95EAE95C66AA5225B4A9A8D62FD70B2D4E9D8B15E6361A19D2CDAFB360ED8BE5FA82B32B7A3B396D55E3028DB9B9B6952F8A450E8CE559F2CA4ADC21F2C56CF537C6E391D5F3F9066BCBFD5E8E4DE3ED3C98BACDD1B3A901D7F2049B36EA363DF7FF86379CF37DB8D8E7DCEBEB5EF8F6D7E8DCA3FBE46BB5BCF8B467642BF85FBB76F61EB71025662CE4A1F5DB1CCD667F344667EFDAC21821DB6052B0EF5BC51ADB4EB50E177FB656FCB699FB6335CEF65BED53E58CF7B8D266FD93C5976AABAF5B4D5CA7DC1C967E9ED034BB9AF677ED11FDC38D4B763BD342F2C256DFA3C4F87BEC6826FA60BFFFF0B6C54FAEFF5BB56C57ECEB13F73CF25FA810B59DA4B97D074636D9692FDEB6BB3750895DBC992295BCF97E67176634DB6DE62E7D3D6423EDB7B5AB65E5BAFB558138BB5239B6B376F8B5CB79DCE7CA3397CBCBD68A7CBD7BB3E5BF42CEAE6FB97D36663DEF6ED441D772DE95ADBB93A2C7615EF7568C3B22A0A9E641F1FB76DAD66FFA5EA84E1C9B6DD61DB536C3B69DB51DB4ED9F654DB4EDB769B6D676C7B9A6D2B5CD3A703A49F01907A2640ACFD552B849E0590BA1D20F66C805CEB2CD50AC115806467E0481E07489E0048DE01903C09903C05903C0D903C03906CDE561DC9E70024EF341827F95C80646B3CD57192CF0748BE0020F94280E45D00C91701245F0C906CBA54C749BED46082E4CB00922F0748BE0220F94A80E4AB00927703245F0D907C0D40F2B500C97B0C76907C1D40F2F500C9370024DF08907C1340F2CD00C9B70024DF0A907C1B40F2ED069324CF02249B0626427592F03980F03B00C2EB00E17702843700C2D17092F0264038AD788A70BAC314E12D8064EE155324EF05486E0324EF0348C6FF29923B00C95D80646E49D324A700C9DC1CA649BE0B20997E324D32D7CB34C95CCCD3242F01242F03241F0048E6F29C21F91040F2618064BBC6AA3324AF0224F70192EF06481EBC0B113D780F227BF03E44F8E003A34A99F8C187420A0C3E125262F0B19022834F8494197C2AA4D0E033A14A7D2E54AD234215FB52A86A5F81BA3E075F0B55ED1BA1AA7D2B54B5EF84AAF6BD50D57E10AADA8F4255FB49A86A3F0B55ED1750D7ECE057A1AAFD2654B5DF85AAF68750D5FE14AADA5F42AA857B84540BF70AA916EE13522DDC0FEA3A0E0F08A9161E14522D3C24A45A785848B5F088906AE151A1AA3D2654B5C785AAF68450D59E04756D87A784AAF6B450D59E11AADAB342557B4EA86ACF0B55ED05A1AABD2854B59784AAF632A8EB3DBC2254B55785AAF69A50D55E17AADA1B42557B53A86A6F0955ED6DA1AABD2354358CADA8070494ADA80B049CADA8090449AB361024AD1A4190B46A0541D2AA190449AB761024AD1A4290B46A0941D2AA29842394505B085F08F5DBE4AF5A4390BF6A0E41FEAA3D04F9AB0611E4AF5A4490BF6A1241FEAA4D04F9AB4611E4AF5A4590BF6A1641FEAA5D04F9AB8611E4AF5A4690BF6A1A41FEAA6D04F9ABC611E4AF5A4790BF6A1E51FEAA7D44F9AB0612E5AF5A4894BF6A2251FEAA8D44F9AB4612E5AF3A4994BF6A2551FEAA9744FC75EA25117F5D194B22FEBA322B19F1D795B124E2AF2B6349C45F57C69288BFAE8C25117F5D194B22FEBA329644FC75652C89F8EBD44B22FE3ADDED23FE3ADDEF23FE3ADDF123FE3ADDF323FE3ADDF523FE3ADDF723FE3ADDF923FE3ADDFB23FE3ADDFD23FE3AF59288BF4E1340C45FA71920E2AFD31410F1D7690E88F8EB340944FC759A0522FE3A4D03117F9DE68188BF4E1341C45FA75E12F1D7692A88F8EB341744FC759A0C22FE3ACD06F188502B89BF4EF341C45FA70921E2AFD38C10F1D7694A88F8EBD44B22FE3A4D0A117F9D668588BF4ED342C45FA77921E2AFD3C410F1D7696688F8EB343544FC759A1B22FE3A4D0E117F9D7A49C45FA7E921E2AFD3FC10F1D7698288F8EB3443ACE1AFD314B186BF4E73C41AFE3A4D126BF8EB344BD8F89FF9B2763145BB1576D553B4EBB48B9FDA1DD72E8E6A7742BBE33C101C9D6F67E7FAFDD258A9B9B751D40BDFED751A85E7997474A49566235D7B5E682CFA9176B289F9C8687F78D85D59D97C65765B9676FCB6B9917EBF960C1FDE780ED52B43437162356C3CA6CC68DFB8DD1AE15967D1273ED3632F0F2CDD5E715CC1469EB7ED09D29E6B3702EC73A3FC84A4D13DFA286C733ACFCAEB8F11F6738E19D9EDBDF3693EF4DAD6E86E2FF9E35FD2085FEA8FE9496CE8837A5AB1A7F9B433B4701CECFF0D65C2E98D');
CREATE TABLE tokens (
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	revoked_at DOUBLE, expires_at DOUBLE, 
	PRIMARY KEY (digest)
);
INSERT INTO "tokens" VALUES('9cdddac5780af3d302bb36c75063fddc9457e1afc45804ce7e5f361b03ddc712','developer','developer',1.79870433011403632163e+09,NULL,1.80648033011403632164e+09);
CREATE TABLE usage (
	submission_id TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	tokens_in BIGINT NOT NULL, 
	tokens_out BIGINT NOT NULL, 
	PRIMARY KEY (submission_id, caller), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id)
);
CREATE TABLE vote_sources (
	player INTEGER NOT NULL, 
	source TEXT NOT NULL, 
	battles BIGINT NOT NULL, 
	PRIMARY KEY (player, source), 
	FOREIGN KEY(player) REFERENCES players (id)
);
INSERT INTO "vote_sources" VALUES(1,'live',1);
INSERT INTO "vote_sources" VALUES(2,'live',1);
INSERT INTO "vote_sources" VALUES(1,'import',1);
INSERT INTO "vote_sources" VALUES(2,'import',2);
INSERT INTO "vote_sources" VALUES(3,'import',1);
CREATE INDEX ix_events_submission_id ON events (submission_id);
CREATE INDEX ix_logs_submission_id ON logs (submission_id);
CREATE INDEX ix_tokens_name ON tokens (name);
CREATE INDEX ix_rating_history_name ON rating_history (name);
CREATE INDEX ix_sweeps_time ON sweeps (time);
CREATE INDEX ix_services_state ON services (state);
CREATE INDEX ix_submissions_developer_uid ON submissions (developer_uid);
CREATE INDEX ix_submissions_adapter_reference ON submissions (adapter_reference);
CREATE INDEX ix_submissions_created_at ON submissions (created_at);
CREATE INDEX ix_submissions_status ON submissions (status);
CREATE INDEX ix_submissions_service_reference ON submissions (service_reference);
CREATE INDEX ix_submissions_artifact_reference ON submissions (artifact_reference);
CREATE INDEX ix_battles_batch ON battles (batch);
CREATE INDEX ix_battles_text ON battles (id) WHERE text IS NOT NULL;
CREATE INDEX ix_alias_moves_alias ON alias_moves (alias);
CREATE INDEX ix_services_held ON services (held_replicas);
CREATE INDEX ix_outcomes_time ON outcomes (time);
CREATE INDEX ix_set_rows_key ON set_rows (set_id, "key", number);
CREATE INDEX ix_replies_expires_at ON replies (expires_at);
CREATE INDEX ix_evaluations_status ON evaluations (status);
CREATE INDEX ix_marks_key ON marks ("key");
CREATE INDEX ix_selections_status ON selections (status);
COMMIT;
