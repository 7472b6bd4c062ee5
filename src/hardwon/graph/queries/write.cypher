// name: record
// Writes a run's steps, calls and failures. A write may be repeated or arrive late, so `fields` are set only when a
// node is created, and a step's `ending` is never undone. The first SET locks the execution, so that two writers of one
// run take turns.
MERGE (e:chain_execution {id: $execution.id}) ON CREATE SET e += $execution.fields
SET e.project = $project, e += $ending
WITH e
CALL (e) {
  MATCH (origin:chain_execution {id: $execution.derivedFrom})
  MERGE (e)-[:derived_from]->(origin)
}
CALL (e) {
  MATCH (retry:chain_execution {id: $execution.retriedBy})
  MERGE (retry)-[:derived_from]->(e)
}
CALL (e) {
  UNWIND $steps AS step
  MERGE (s:agent_step {id: step.id}) ON CREATE SET s += step.fields
  SET s += step.ending
  MERGE (s)-[:belongs_to]->(e)
}
CALL () {
  UNWIND $steps AS step
  UNWIND step.follows AS earlier
  MATCH (s:agent_step {id: step.id}), (p:agent_step {id: earlier})
  MERGE (s)-[:follows]->(p)
}
CALL () {
  UNWIND $steps AS step
  MATCH (s:agent_step {id: step.id}), (p:agent_step {id: step.within})
  MERGE (s)-[:within]->(p)
}
CALL () {
  UNWIND $llm_calls AS row
  MATCH (s:agent_step {id: row.stepId})
  MERGE (c:llm_call {id: row.id}) ON CREATE SET c += row
  MERGE (c)-[:part_of]->(s)
}
CALL () {
  UNWIND $tool_calls AS row
  MATCH (s:agent_step {id: row.stepId})
  MERGE (c:tool_call {id: row.id}) ON CREATE SET c += row
  MERGE (c)-[:part_of]->(s)
}
CALL (e) {
  UNWIND $failures AS row
  MERGE (f:failure_pattern {id: row.fields.id}) ON CREATE SET f += row.fields
  MERGE (f)-[:occurred_in]->(e)
  MERGE (c:failure_cluster {id: f.clusterId})
  ON CREATE SET c += f {.project, .scope, .errorType, .tool, .teaches, signature: row.signature, given: 0, tested: 0, recurred: 0}
  MERGE (f)-[:instance_of]->(c)
}

// name: record_ending
MATCH (e:chain_execution {id: $id}) SET e += $ending
