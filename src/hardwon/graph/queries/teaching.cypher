// name: replaced_lessons
// Finds the failures and lessons that earlier versions of some journal records made. `delete_patterns` continues it.
MATCH (n:failure_pattern) WHERE n.teaching IN $ids AND n.project = $project AND NOT n.id IN $kept

// name: teach
// Writes the nodes of some journal records, and deletes the examples and the feedback that those records no longer have.
CALL () {
  CALL () {
    MATCH (n:example_pattern) WHERE n.teaching IN $ids RETURN n
    UNION ALL MATCH (n:feedback) WHERE n.id IN $ids RETURN n
  }
  WITH n WHERE n.project = $project AND NOT n.id IN $kept
  DETACH DELETE n
}
CALL () {
  UNWIND $feedback AS row
  MERGE (n:feedback {id: row.id}) SET n = row, n.project = $project
  WITH n MATCH (e:chain_execution {id: n.executionId})
  MERGE (n)-[:about]->(e)
}
CALL () {
  UNWIND $examples AS row
  MERGE (n:example_pattern {id: row.id}) SET n = row
  WITH n MATCH (e:chain_execution {id: n.executionId})
  MERGE (n)-[:occurred_in]->(e)
}
CALL () {
  UNWIND $failures AS row
  MERGE (f:failure_pattern {id: row.fields.id}) SET f += row.fields
  MERGE (c:failure_cluster {id: f.clusterId})
  ON CREATE SET c += f {.project, .scope, .errorType, .tool, signature: row.signature, given: 0, tested: 0, recurred: 0}
  MERGE (f)-[:instance_of]->(c)
  SET c.teaches = EXISTS { (other:failure_pattern)-[:instance_of]->(c) WHERE other.teaches }
  WITH f MATCH (e:chain_execution {id: f.executionId})
  MERGE (f)-[:occurred_in]->(e)
}

// name: cluster_of
OPTIONAL MATCH (f:failure_pattern {id: $id})
MATCH (c:failure_cluster {id: coalesce(f.clusterId, $id)}) WHERE c.project = $project
RETURN c.id AS id, c.scope AS scope, c.lesson AS lesson

// name: apply_edit
// A new wording resets the counts of how well the lesson works. Applying the same edit again does not.
MATCH (c:failure_cluster {id: $id}) WHERE c.project = $project
CALL (c) {
  WITH c WHERE $worded_at <> coalesce(c.wordedAt, '')
  SET c.given = 0, c.tested = 0, c.recurred = 0, c.wordedAt = $worded_at
}
SET c.lesson = $lesson, c.withdrawn = $retired, c.teaching = $id

// name: withdraw_runs
// Deletes the approaches of some runs, and takes their failures out of the search indexes. Those are still counted.
CALL () {
  MATCH (n:success_pattern) WHERE n.executionId IN $ids AND n.project = $project
  DETACH DELETE n
}
MATCH (f:failure_pattern)-[:instance_of]->(c:failure_cluster)
WHERE f.executionId IN $ids AND f.project = $project AND f.teaching IS NULL
REMOVE f.terms, f.embedding, f.embeddingModel, f.space, f.solves
WITH f, c WHERE c.writtenFor = f.id
REMOVE c.written, c.writtenFor, c.writtenWithCure

// name: runs_that_taught
// Finds the runs that have a lesson or an approach of their own, among some runs or in a period.
CALL () {
  MATCH (n:failure_pattern) WHERE n.executionId IN $ids RETURN n
  UNION MATCH (n:success_pattern) WHERE n.executionId IN $ids RETURN n
  UNION MATCH (n:failure_pattern) WHERE $since <= n.timestamp < $until RETURN n
  UNION MATCH (n:success_pattern) WHERE $since <= n.timestamp < $until RETURN n
}
WITH n WHERE n.project = $project AND n.teaching IS NULL AND n.terms IS NOT NULL AND n.executionId <> ''
  AND ($scope IS NULL OR n.scope = $scope)
RETURN n.executionId AS execution, sum(toInteger(n:failure_pattern)) AS lessons,
       sum(toInteger(n:success_pattern)) AS approaches

// name: teachings_of
// Finds the journal records that an example, a lesson or a cluster came from.
OPTIONAL MATCH (named:failure_pattern {id: $id})
CALL (named) {
  MATCH (n:example_pattern {id: $id}) RETURN n
  UNION MATCH (n:failure_pattern)-[:instance_of]->(:failure_cluster {id: coalesce(named.clusterId, $id)}) RETURN n
}
WITH n WHERE n.project = $project AND n.teaching IS NOT NULL
RETURN n.teaching AS record, n.id AS id

// name: unjournaled_lessons
MATCH (f:failure_pattern {executionId: ''})-[:instance_of]->(c:failure_cluster)
WHERE f.project = $project AND f.pinned AND f.teaching IS NULL
RETURN f.id AS id, c.id AS cluster, f.scope AS scope, f.errorType AS type, f.errorMessage AS message,
       c.signature AS signature, f.taskDescription AS request, f.lessons AS lesson, f.tool AS tool,
       f.timestamp AS timestamp

// name: unjournaled_edits
MATCH (c:failure_cluster)
WHERE c.project = $project AND c.teaching IS NULL AND (c.lesson IS NOT NULL OR c.withdrawn)
RETURN c.id AS id, [c.scope] AS scopes, c.lesson AS lesson, coalesce(c.withdrawn, false) AS retired

// name: mark_journaled
UNWIND $ids AS id
CALL (id) {
  MATCH (n:failure_pattern {id: id}) RETURN n
  UNION MATCH (n:failure_cluster {id: id}) RETURN n
}
SET n.teaching = id

// name: deleted_clusters
MATCH (n:deleted_cluster {project: $project}) RETURN DISTINCT n.id AS id

// name: clear_deleted_clusters
MATCH (n:deleted_cluster {project: $project}) WHERE n.id IN $ids DELETE n

// name: has_example
RETURN EXISTS { MATCH (n:example_pattern) WHERE n.requestKey IN $keys AND n.project = $project } AS found

// name: stored_examples
UNWIND $wanted AS row
MATCH (n:example_pattern {id: row.id}) WHERE n.project = $project AND n.answerKey = row.answerKey

// name: not_called_wrong
// Continues a search for examples. It drops those whose answer later feedback calls wrong, for all or for one scope.
WITH n, row WHERE NOT EXISTS {
  MATCH (f:feedback {wrongAnswer: n.answerKey}) WHERE f.project = $project AND f.timestamp > n.timestamp
} AND NOT EXISTS {
  MATCH (f:feedback) WHERE f.wrongSharedAnswer IN [scope IN $scopes | n.answerKey + scope]
    AND f.project = $project AND f.timestamp > n.timestamp
}

// name: of_step
MATCH (n:example_pattern) WHERE n.project = $project AND n.scope = scope AND n.target IN $targets

// name: of_any_step
MATCH (n:example_pattern) WHERE n.project = $project AND n.scope = scope AND n.target IS NOT NULL

// name: count_examples
// Ends a subquery that counts the examples of each scope up to $limit, and returns the scopes that have some.
WITH n LIMIT $limit RETURN count(n) AS count }
WITH scope, count WHERE count > 0
RETURN scope, count,
       EXISTS { MATCH (n:example_pattern) WHERE n.project = $project AND n.embeddingModel < $model } OR
       EXISTS { MATCH (n:example_pattern) WHERE n.project = $project AND n.embeddingModel > $model } AS unembedded

// name: from_example_index
// Finds the nearest examples in the vector index, and searches wider if they are for other steps or are duplicates.
CALL db.index.vector.queryNodes('example_embedding', 40, $vector) YIELD node
WITH collect(node) AS near,
     count(DISTINCT CASE WHEN $targets IS NULL OR node.target IN $targets THEN node.taskKey END) AS tasks
CALL (near, tasks) {
  UNWIND near AS n RETURN n
  UNION
  WITH tasks WHERE tasks < 8
  CALL db.index.vector.queryNodes('example_embedding', 1000, $vector) YIELD node AS n RETURN n
}
RETURN n

// name: example_candidates
// Continues a search for examples. For each of the nearest tasks it finds the newest example that the step can use.
WITH n, CASE WHEN n.space = $space THEN 2 * vector.similarity.cosine(n.embedding, $vector) - 1 END AS cosine
WHERE (cosine IS NULL OR cosine >= $floor) AND n.project = $project AND n.scope = $scope
  AND ($targets IS NULL OR n.target IN $targets)
WITH n.taskKey AS task, max(cosine) AS cosine ORDER BY cosine DESC
WITH collect({task: task, cosine: cosine}) AS all
UNWIND [row IN all WHERE row.cosine IS NULL] + [row IN all WHERE row.cosine IS NOT NULL][..$most] AS row
CALL (row) {
  MATCH (n:example_pattern {taskKey: row.task}) USING INDEX n:example_pattern(taskKey)
  WHERE n.project = $project AND ($targets IS NULL OR n.target IN $targets) AND ($named OR NOT n.needsNamedScope)
    AND ($tools IS NULL OR all(tool IN n.needs WHERE tool IN $tools))
  RETURN n ORDER BY n.timestamp DESC LIMIT 1
}

// name: describe_examples
RETURN n.content AS content, n.timestamp AS time, row.cosine AS cosine, n.taskDescription AS request,
       CASE WHEN row.cosine IS NULL THEN split(n.terms, ' ')[1..] END AS terms
ORDER BY cosine DESC

// name: stats_holdout
// Counts the ended runs that were drawn into the control group, and those that were drawn to get what was learnt.
MATCH (e:chain_execution)
WHERE e.project = $project AND e.startTime >= $since AND ($scope IS NULL OR e.scope = $scope)
  AND e.holdout IS NOT NULL AND e.status IN ['completed', 'failed']
RETURN e.holdout AS holdout, count(e) AS runs, sum(toInteger(e.status = 'completed')) AS completed

// name: stats_feedback
MATCH (n:feedback)
WHERE n.project = $project AND n.runTime >= $since AND ($scope IS NULL OR n.scope = $scope) AND n.counted
RETURN left(n.runTime, 10) AS day, n.holdout AS holdout, count(n) AS scored, sum(toInteger(NOT n.bad)) AS good
ORDER BY day
