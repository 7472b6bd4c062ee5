// name: old_executions
MATCH (e:chain_execution)
WHERE e.project = $project AND e.startTime < $before AND coalesce(e.endTime, '') < $before AND e.status <> 'running'
  AND $kept[e.id] IS NULL
RETURN e.id AS id ORDER BY e.startTime LIMIT $limit

// name: old_running
MATCH (e:chain_execution {status: 'running'}) WHERE e.project = $project AND e.startTime < $before RETURN e.id AS id

// name: count_old
MATCH (e:chain_execution)
WHERE e.project = $project AND e.startTime < $before AND coalesce(e.endTime, '') < $before AND e.status <> 'running'
  AND $kept[e.id] IS NULL
RETURN count(e) AS executions,
       sum(COUNT { (e)<-[:belongs_to]-(:agent_step) }) AS steps,
       sum(COUNT { (e)<-[:belongs_to]-(:agent_step)<-[:part_of]-(:llm_call|tool_call) }) AS calls

// name: scope_executions
MATCH (e:chain_execution) WHERE e.project = $project AND e.scope = $scope RETURN e.id AS id

// name: quotable
// Returns the text of these runs that other runs may have been shown, in a lesson or by `past_runs`.
CALL () {
  MATCH (n:chain_execution) WHERE n.id IN $ids AND n.project = $project
  RETURN n.id AS execution, n.scope AS scope, n.userRequest AS request, null AS lesson, null AS worded
  UNION ALL
  MATCH (n:success_pattern) WHERE n.executionId IN $ids AND n.project = $project
  RETURN n.executionId AS execution, n.scope AS scope, n.taskDescription AS request, null AS lesson, null AS worded
  UNION ALL
  MATCH (n:failure_pattern) WHERE n.executionId IN $ids AND n.project = $project
  OPTIONAL MATCH (n)-[:instance_of]->(c:failure_cluster {writtenFor: n.id})
  RETURN n.executionId AS execution, n.scope AS scope, n.taskDescription AS request, n.lessons AS lesson,
         c.written AS worded
}
RETURN execution, scope, request, lesson, worded

// name: quotable_lesson
// Continues `patterns_of_lesson`, and returns each wording in which runs may have been given the lesson.
OPTIONAL MATCH (n)-[:instance_of]->(c:failure_cluster)
RETURN DISTINCT n.scope AS scope, c.id AS cluster, [n.lessons, n.redactedLesson, c.lesson, c.written] AS wordings

// name: texts_of_run
// Returns one page of a run's nodes with their text. A failure's lesson is left out. It is built from the failure's
// other properties, so it may equal a quotation without being one.
CALL () {
  MATCH (n:chain_execution {id: $id}) RETURN n
  UNION ALL MATCH (n:agent_step {executionId: $id}) RETURN n
  UNION ALL MATCH (n:llm_call {executionId: $id}) RETURN n
  UNION ALL MATCH (n:tool_call {executionId: $id}) RETURN n
  UNION ALL MATCH (n:failure_pattern {executionId: $id}) RETURN n
  UNION ALL MATCH (n:success_pattern {executionId: $id}) RETURN n
}
WITH n WHERE n.project = $project AND n.id > $after
RETURN n.id AS id, labels(n) AS labels, n {.*, embedding: null, lessons: null} AS properties ORDER BY n.id LIMIT $limit

// name: set_texts
UNWIND $rows AS row
CALL (row) {
  MATCH (n:chain_execution {id: row.id}) RETURN n
  UNION ALL MATCH (n:agent_step {id: row.id}) RETURN n
  UNION ALL MATCH (n:llm_call {id: row.id}) RETURN n
  UNION ALL MATCH (n:tool_call {id: row.id}) RETURN n
}
SET n += row.changes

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

// name: old_patterns
MATCH (n:KIND_pattern) WHERE n.timestamp < $before AND n.project = $project AND n.pinned IS NULL
  AND NOT EXISTS { (n)-[:occurred_in]->(e:chain_execution) WHERE e.status = 'running' OR e.endTime >= $before }

// name: patterns_of_runs
MATCH (n:KIND_pattern) WHERE n.executionId IN $ids AND n.project = $project

// name: patterns_by_id
MATCH (n:KIND_pattern) WHERE n.id IN $ids AND n.project = $project

// name: patterns_of_scope
MATCH (n:KIND_pattern) WHERE n.project = $project AND n.scope = $scope

// name: patterns_of_lesson
// Finds a pattern and all the others in its cluster. Every failure in a cluster teaches the same lesson, so erasing
// only one would change nothing.
CALL () {
  MATCH (n:KIND_pattern {id: $id}) RETURN n
  UNION
  OPTIONAL MATCH (named:failure_pattern {id: $id})
  MATCH (n:KIND_pattern)-[:instance_of]->(:failure_cluster {id: coalesce(named.clusterId, $id)}) RETURN n
}
WITH n WHERE n.project = $project
WITH n ORDER BY n.id = $id

// name: count_patterns
RETURN count(n) AS count

// name: delete_patterns
// Continues one of the queries above. A cluster is deleted with its last failure, and a model's wording of a lesson is
// deleted with the failure that it was written from.
WITH n LIMIT $limit
WITH n, n.clusterId AS cluster
DETACH DELETE n
WITH count(*) AS deleted, collect(DISTINCT cluster) AS clusters
CALL (clusters) {
  UNWIND clusters AS id
  MATCH (c:failure_cluster {id: id}) WHERE NOT EXISTS { (c)<-[:instance_of]-() }
  // The journal holds a person's edit of the lesson. This note has it deleted too.
  FOREACH (edit IN [id IN [c.teaching] WHERE id IS NOT NULL] | CREATE (:deleted_cluster {id: edit, project: c.project}))
  DETACH DELETE c
}
CALL (clusters) {
  UNWIND clusters AS id
  MATCH (c:failure_cluster {id: id})
  WHERE c.writtenFor IS NOT NULL AND NOT EXISTS { (:failure_pattern {id: c.writtenFor}) }
  REMOVE c.written, c.writtenFor, c.writtenWithCure
}
RETURN deleted
