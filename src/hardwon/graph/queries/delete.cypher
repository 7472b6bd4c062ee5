// name: old_executions
MATCH (e:chain_execution)
WHERE e.project = $project AND e.startTime < $before AND e.status <> 'running'
RETURN e.id AS id ORDER BY e.startTime LIMIT $limit

// name: old_running
MATCH (e:chain_execution {status: 'running'}) WHERE e.project = $project AND e.startTime < $before RETURN e.id AS id

// name: count_old
CALL () {
  MATCH (e:chain_execution)
  WHERE e.project = $project AND e.startTime < $executions_before AND e.status <> 'running'
  RETURN count(e) AS executions,
         sum(COUNT { (e)<-[:belongs_to]-(:agent_step) }) AS steps,
         sum(COUNT { (e)<-[:belongs_to]-(:agent_step)<-[:part_of]-(:llm_call|tool_call) }) AS calls
}
CALL () {
  MATCH (f:failure_pattern) WHERE f.timestamp < $failures_before AND f.project = $project
    AND NOT EXISTS { (f)-[:occurred_in]->(:chain_execution {status: 'running'}) }
  RETURN count(f) AS failures
}
RETURN executions, steps, calls, failures

// name: scope_executions
MATCH (e:chain_execution) WHERE e.project = $project AND e.scope = $scope RETURN e.id AS id

// name: delete_calls
UNWIND $ids AS id
MATCH (e:chain_execution {id: id})<-[:belongs_to]-(:agent_step)<-[:part_of]-(n:llm_call|tool_call)
USING INDEX e:chain_execution(id)
WHERE e.project = $project
WITH n LIMIT $limit
DETACH DELETE n RETURN count(*) AS deleted

// name: delete_steps
UNWIND $ids AS id
MATCH (e:chain_execution {id: id})<-[:belongs_to]-(n:agent_step)
USING INDEX e:chain_execution(id)
WHERE e.project = $project
WITH n LIMIT $limit
DETACH DELETE n RETURN count(*) AS deleted

// name: delete_executions
UNWIND $ids AS id
MATCH (n:chain_execution {id: id})
USING INDEX n:chain_execution(id)
WHERE n.project = $project
WITH n LIMIT $limit
DETACH DELETE n RETURN count(*) AS deleted

// name: delete_old_failures
MATCH (n:failure_pattern) WHERE n.timestamp < $before AND n.project = $project
  AND NOT EXISTS { (n)-[:occurred_in]->(:chain_execution {status: 'running'}) }
WITH n LIMIT $limit
DETACH DELETE n RETURN count(*) AS deleted

// name: delete_failures_of
MATCH (n:failure_pattern) WHERE n.executionId IN $ids AND n.project = $project
WITH n LIMIT $limit
DETACH DELETE n RETURN count(*) AS deleted

// name: delete_failures_in_scope
MATCH (n:failure_pattern) WHERE n.project = $project AND n.scope = $scope
WITH n LIMIT $limit
DETACH DELETE n RETURN count(*) AS deleted

// name: delete_failure
MATCH (n:failure_pattern {id: $id}) WHERE n.project = $project
WITH n LIMIT $limit
DETACH DELETE n RETURN count(*) AS deleted
