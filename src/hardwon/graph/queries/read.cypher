// name: node
CALL () {
  MATCH (n:chain_execution {id: $id}) RETURN n
  UNION MATCH (n:agent_step {id: $id}) RETURN n
  UNION MATCH (n:failure_pattern {id: $id}) RETURN n
  UNION MATCH (n:failure_cluster {id: $id}) RETURN n
  UNION MATCH (n:success_pattern {id: $id}) RETURN n
  UNION MATCH (n:example_pattern {id: $id}) RETURN n
  UNION MATCH (n:feedback {id: $id}) RETURN n
  UNION MATCH (n:llm_call {id: $id}) RETURN n
  UNION MATCH (n:tool_call {id: $id}) RETURN n
}
WITH n WHERE n.project = $project
RETURN labels(n) AS labels, properties(n) AS properties

// name: executions
MATCH (e:chain_execution)
WHERE e.project = $project AND e.startTime >= $since
  AND ($status IS NULL OR e.status = $status)
  AND NOT ($unretried AND EXISTS { (e)<-[:derived_from]-(:chain_execution {derivation: 'retry'}) })
  AND ($scope IS NULL OR e.scope = $scope)
  AND all(pair IN $metadata WHERE pair IN e.metadataIndex)
RETURN e {.*, userRequest: left(e.userRequest, 500)} AS execution
ORDER BY e.startTime DESC LIMIT $limit

// name: unrecorded_executions
UNWIND $ids AS id
WITH id WHERE NOT EXISTS { MATCH (:chain_execution {id: id}) }
RETURN id

// name: newest_execution
MATCH (e:chain_execution {workflowId: $workflow}) WHERE e.project = $project
RETURN e.id AS id ORDER BY e.startTime DESC LIMIT 1

// name: similar_executions
CALL db.index.fulltext.queryNodes('execution_terms', $search, {limit: 50}) YIELD node AS e
WHERE e.project = $project AND e.scope = $scope AND NOT EXISTS { MATCH (f:feedback {executionId: e.id}) WHERE f.bad }
RETURN e.status AS status, left(e.userRequest, 1500) AS request, e.startTime AS time,
       left(coalesce(e.answer, e.errorMessage), 3000) AS outcome, split(e.terms, ' ')[1..] AS terms
