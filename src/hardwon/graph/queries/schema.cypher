// name: version
MATCH (s:hardwon_schema) RETURN max(s.version) AS version, max(s.indexes) AS indexes

// name: schema
CREATE CONSTRAINT hardwon_schema_id IF NOT EXISTS FOR (n:hardwon_schema) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT execution_id IF NOT EXISTS FOR (n:chain_execution) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT step_id IF NOT EXISTS FOR (n:agent_step) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT failure_id IF NOT EXISTS FOR (n:failure_pattern) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT llm_call_id IF NOT EXISTS FOR (n:llm_call) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT tool_call_id IF NOT EXISTS FOR (n:tool_call) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT cluster_id IF NOT EXISTS FOR (n:failure_cluster) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT success_id IF NOT EXISTS FOR (n:success_pattern) REQUIRE n.id IS UNIQUE;
CREATE INDEX execution_status IF NOT EXISTS FOR (n:chain_execution) ON (n.status);
CREATE INDEX execution_timestamp IF NOT EXISTS FOR (n:chain_execution) ON (n.startTime);
CREATE INDEX failure_timestamp IF NOT EXISTS FOR (n:failure_pattern) ON (n.timestamp);
CREATE INDEX execution_project IF NOT EXISTS FOR (n:chain_execution) ON (n.project, n.startTime);
CREATE INDEX execution_by_status IF NOT EXISTS FOR (n:chain_execution) ON (n.project, n.status, n.startTime);
CREATE INDEX execution_by_scope IF NOT EXISTS FOR (n:chain_execution) ON (n.project, n.scope, n.startTime);
CREATE INDEX execution_by_chain IF NOT EXISTS FOR (n:chain_execution) ON (n.project, n.chain, n.startTime);
CREATE INDEX execution_by_thread IF NOT EXISTS FOR (n:chain_execution) ON (n.project, n.thread, n.startTime);
CREATE FULLTEXT INDEX execution_search IF NOT EXISTS FOR (n:chain_execution)
  ON EACH [n.userRequest, n.errorType, n.errorMessage, n.metadata, n.scope, n.chain];
CREATE INDEX failure_by_cluster IF NOT EXISTS FOR (n:failure_pattern) ON (n.project, n.clusterId, n.timestamp);
CREATE INDEX execution_workflow IF NOT EXISTS FOR (n:chain_execution) ON (n.workflowId);
CREATE INDEX step_execution IF NOT EXISTS FOR (n:agent_step) ON (n.executionId);
CREATE INDEX failure_execution IF NOT EXISTS FOR (n:failure_pattern) ON (n.executionId);
CREATE INDEX llm_call_execution IF NOT EXISTS FOR (n:llm_call) ON (n.executionId);
CREATE INDEX tool_call_execution IF NOT EXISTS FOR (n:tool_call) ON (n.executionId);
CREATE INDEX failure_scope IF NOT EXISTS FOR (n:failure_pattern) ON (n.project, n.scope);
CREATE INDEX failure_model IF NOT EXISTS FOR (n:failure_pattern) ON (n.project, n.embeddingModel);
CREATE INDEX failure_space IF NOT EXISTS FOR (n:failure_pattern) ON (n.space);
CREATE VECTOR INDEX failure_embedding IF NOT EXISTS FOR (n:failure_pattern) ON n.embedding;
CREATE INDEX success_scope IF NOT EXISTS FOR (n:success_pattern) ON (n.project, n.scope);
CREATE INDEX success_model IF NOT EXISTS FOR (n:success_pattern) ON (n.project, n.embeddingModel);
CREATE INDEX success_space IF NOT EXISTS FOR (n:success_pattern) ON (n.space);
CREATE VECTOR INDEX success_embedding IF NOT EXISTS FOR (n:success_pattern) ON n.embedding;
CREATE INDEX failure_solves IF NOT EXISTS FOR (n:failure_pattern) ON (n.solves, n.timestamp);
CREATE INDEX success_execution IF NOT EXISTS FOR (n:success_pattern) ON (n.executionId);
CREATE INDEX success_timestamp IF NOT EXISTS FOR (n:success_pattern) ON (n.timestamp);
CREATE CONSTRAINT feedback_id IF NOT EXISTS FOR (n:feedback) REQUIRE n.id IS UNIQUE;
CREATE CONSTRAINT example_id IF NOT EXISTS FOR (n:example_pattern) REQUIRE n.id IS UNIQUE;
CREATE INDEX feedback_execution IF NOT EXISTS FOR (n:feedback) ON (n.executionId);
CREATE INDEX feedback_time IF NOT EXISTS FOR (n:feedback) ON (n.project, n.runTime);
CREATE INDEX feedback_wrong_answer IF NOT EXISTS FOR (n:feedback) ON (n.wrongAnswer);
CREATE INDEX feedback_wrong_shared_answer IF NOT EXISTS FOR (n:feedback) ON (n.wrongSharedAnswer);
CREATE INDEX failure_teaching IF NOT EXISTS FOR (n:failure_pattern) ON (n.teaching);
CREATE INDEX example_teaching IF NOT EXISTS FOR (n:example_pattern) ON (n.teaching);
CREATE INDEX example_target IF NOT EXISTS FOR (n:example_pattern) ON (n.project, n.scope, n.target);
CREATE INDEX example_task IF NOT EXISTS FOR (n:example_pattern) ON (n.taskKey);
CREATE INDEX example_request IF NOT EXISTS FOR (n:example_pattern) ON (n.requestKey);
CREATE INDEX example_model IF NOT EXISTS FOR (n:example_pattern) ON (n.project, n.embeddingModel);
CREATE VECTOR INDEX example_embedding IF NOT EXISTS FOR (n:example_pattern) ON n.embedding;
CREATE FULLTEXT INDEX example_terms IF NOT EXISTS FOR (n:example_pattern) ON EACH [n.terms]
  OPTIONS {indexConfig: {`fulltext.analyzer`: 'whitespace'}};
CREATE FULLTEXT INDEX success_terms IF NOT EXISTS FOR (n:success_pattern) ON EACH [n.terms]
  OPTIONS {indexConfig: {`fulltext.analyzer`: 'whitespace'}};
CREATE FULLTEXT INDEX execution_terms IF NOT EXISTS FOR (n:chain_execution) ON EACH [n.terms]
  OPTIONS {indexConfig: {`fulltext.analyzer`: 'whitespace'}};
CREATE FULLTEXT INDEX failure_terms IF NOT EXISTS FOR (n:failure_pattern) ON EACH [n.terms]
  OPTIONS {indexConfig: {`fulltext.analyzer`: 'whitespace'}}

// name: mark_version
CALL db.awaitIndexes(60)
MERGE (s:hardwon_schema {id: 'hardwon'}) ON CREATE SET s.version = $version SET s.indexes = $indexes
