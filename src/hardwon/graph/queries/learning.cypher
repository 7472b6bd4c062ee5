// name: learn
// Stores what is known only once a run has ended. Like `record`, it locks the execution and can be repeated.
MATCH (e:chain_execution {id: $execution}) SET e.project = $project, e += $ending
WITH e
CALL () {
  UNWIND $failures AS row
  MATCH (f:failure_pattern {id: row.id})-[:instance_of]->(c:failure_cluster)
  // A cluster's first cure changes its lesson, so the counts of how well the lesson works are reset.
  CALL (row, c) {
    WITH c WHERE row.solves IS NOT NULL AND c.lesson IS NULL AND
      NOT EXISTS { MATCH (other:failure_pattern {solves: c.id}) WHERE other.timestamp IS NOT NULL }
    SET c.given = 0, c.tested = 0, c.recurred = 0
  }
  SET f += row
}
CALL (e) {
  UNWIND $successes AS row
  MERGE (p:success_pattern {id: row.id}) ON CREATE SET p += row
  MERGE (p)-[:occurred_in]->(e)
}
CALL () {
  UNWIND $verdicts AS row
  MATCH (s:agent_step {id: row.step}), (c:failure_cluster {id: row.cluster})
  MERGE (s)-[g:was_given]->(c)
  ON CREATE SET g.recurred = row.recurred, c.given = c.given + 1,
                c.tested = c.tested + toInteger(row.recurred IS NOT NULL),
                c.recurred = c.recurred + toInteger(coalesce(row.recurred, false))
}
CALL () {
  CALL () {
    UNWIND $failures AS row MATCH (n:failure_pattern {id: row.id}) RETURN n
    UNION ALL UNWIND $successes AS row MATCH (n:success_pattern {id: row.id}) RETURN n
  }
  WITH n WHERE $placing IS NOT NULL AND n.embeddingModel = ''
  SET n.embeddingModel = $placing.model, n.space = $placing.space
  WITH n CALL db.create.setNodeVectorProperty(n, 'embedding', $placing.vector)
}

// name: unembedded
// Finds the patterns that have no vector from the current model. It uses `<` and `>` because two ranges can seek in the
// index, while `<>` would read all of it.
CALL () {
  MATCH (n:failure_pattern) WHERE n.project = $project AND n.embeddingModel < $model RETURN n LIMIT $limit
  UNION ALL MATCH (n:failure_pattern) WHERE n.project = $project AND n.embeddingModel > $model RETURN n LIMIT $limit
  UNION ALL MATCH (n:success_pattern) WHERE n.project = $project AND n.embeddingModel < $model RETURN n LIMIT $limit
  UNION ALL MATCH (n:success_pattern) WHERE n.project = $project AND n.embeddingModel > $model RETURN n LIMIT $limit
  UNION ALL MATCH (n:example_pattern) WHERE n.project = $project AND n.embeddingModel < $model RETURN n LIMIT $limit
  UNION ALL MATCH (n:example_pattern) WHERE n.project = $project AND n.embeddingModel > $model RETURN n LIMIT $limit
}
RETURN n.id AS id, n.scope AS scope, n.taskDescription AS request LIMIT $limit

// name: embed
UNWIND $rows AS row
CALL (row) {
  MATCH (n:failure_pattern {id: row.id}) RETURN n
  UNION MATCH (n:success_pattern {id: row.id}) RETURN n
  UNION MATCH (n:example_pattern {id: row.id}) RETURN n
}
WITH n, row WHERE n.terms IS NOT NULL
SET n.embeddingModel = row.model, n.space = row.space
WITH n, row WHERE row.vector IS NOT NULL CALL db.create.setNodeVectorProperty(n, 'embedding', row.vector)

// name: memory_size
// Says whether each scope has any patterns, and counts those with vectors up to $limit.
UNWIND $scopes AS s
CALL (s) { MATCH (n:failure_pattern {space: s.space}) WITH n LIMIT $limit RETURN count(n) AS embedded_failures }
CALL (s) { MATCH (n:success_pattern {space: s.space}) WITH n LIMIT $limit RETURN count(n) AS embedded_successes }
RETURN s.scope AS scope, embedded_failures, embedded_successes,
       EXISTS { MATCH (n:failure_pattern {project: $project, scope: s.scope}) } AS failures,
       EXISTS { MATCH (n:success_pattern {project: $project, scope: s.scope}) } AS successes

// name: from_scan
MATCH (n:KIND_pattern {space: $space}) RETURN n

// name: from_index
// Finds the 40 nearest patterns in the vector index. If they belong to fewer than 8 clusters, it takes the nearest
// 2000, so that a few frequent errors do not hide all the others.
CALL db.index.vector.queryNodes('KIND_embedding', 40, $vector) YIELD node
WITH collect(node) AS near, count(DISTINCT coalesce(node.clusterId, node.id)) AS clusters
CALL (near, clusters) {
  UNWIND near AS n RETURN n
  UNION
  WITH clusters WHERE clusters < 8 AND size(near) = 40
  CALL db.index.vector.queryNodes('KIND_embedding', 2000, $vector) YIELD node AS n RETURN n
}
RETURN n

// name: from_words
CALL db.index.fulltext.queryNodes('KIND_terms', $search, {limit: 40}) YIELD node AS n RETURN n

// name: candidates
// Continues a union of the `from_` queries, and keeps the nearest pattern of each cluster. Neo4j's similarity is (1 +
// cosine) / 2, which is converted back to a cosine here.
WITH n, CASE WHEN n.space = $space THEN 2 * vector.similarity.cosine(n.embedding, $vector) - 1 END AS cosine
WHERE (cosine IS NULL OR cosine >= $floor) AND n.project = $project AND n.scope = $scope
  AND ($not_from = '' OR n.executionId <> $not_from)
  AND ($tools IS NULL OR all(tool IN n.needs WHERE tool IN $tools))
  AND (NOT $from_people OR (n:failure_pattern AND (
    n.teaching IS NOT NULL OR n.pinned OR n.errorType IN ['ArgumentsCorrected', 'ApprovalRejected']
    OR EXISTS { MATCH (n)-[:instance_of]->(c:failure_cluster) WHERE c.lesson IS NOT NULL })))
  AND NOT (n:success_pattern AND EXISTS { MATCH (f:feedback {executionId: n.executionId}) WHERE f.bad })
WITH n, cosine ORDER BY cosine DESC, coalesce(n.step = $step, false) DESC, n.timestamp DESC
WITH CASE WHEN cosine IS NULL THEN n.id ELSE coalesce(n.clusterId, 'nearest') END AS group,
     collect({n: n, cosine: cosine})[0] AS best
WITH best.n AS n, best.cosine AS cosine ORDER BY cosine DESC
WITH collect({n: n, cosine: cosine}) AS all
UNWIND [row IN all WHERE row.cosine IS NULL] + [row IN all WHERE row.cosine IS NOT NULL][..12] AS row
WITH row.n AS n, row.cosine AS cosine

// name: as_successes
RETURN n.id AS id, n.executionId AS executionId, n.sequence AS sequence, n.timestamp AS time, cosine,
       n.taskDescription AS request, CASE WHEN cosine IS NULL THEN split(n.terms, ' ')[1..] END AS terms

// name: as_failures
// Returns, for each candidate, the failure whose lesson would be given. That is the candidate itself if it was cured,
// or else the latest cured failure of its cluster if there is one.
MATCH (n)-[:instance_of]->(c:failure_cluster)
CALL (n, c) {
  WITH c WHERE n.solves IS NULL
  MATCH (solved:failure_pattern {solves: c.id}) WHERE solved.timestamp IS NOT NULL
  WITH solved ORDER BY solved.solves DESC, solved.timestamp DESC LIMIT 1
  RETURN collect(solved)[0] AS solved
}
WITH n, c, cosine, coalesce(solved, n) AS f
RETURN f.id AS id, c.id AS cluster, c.tested AS tested, c.recurred AS recurred, c.withdrawn AS withdrawn,
       n.timestamp AS time, cosine, n.taskDescription AS request,
       CASE WHEN cosine IS NULL THEN split(n.terms, ' ')[1..] END AS terms
ORDER BY cosine DESC

// name: lessons
// Returns everything that is stored about the chosen failures. `quoting.py` decides how much of it a run may see.
UNWIND $ids AS id
MATCH (f:failure_pattern {id: id})-[:instance_of]->(c:failure_cluster) WHERE f.project = $project
RETURN f {.id, .executionId, .errorType, .errorMessage, .errorStack, .tool, .failingCall, .workingCalls, .triedCalls,
          .taskDescription, .lessons, .solves, .private, .redactedError, .redactedLesson, .pinned, .teaching,
          .agentName} AS failure,
       c {.id, .lesson, .written, .writtenRedacted, .tested, .recurred, .withdrawn} AS cluster

// name: cluster_evidence
UNWIND $ids AS id
MATCH (c:failure_cluster {id: id}) WHERE c.project = $project
RETURN c {.id, .teaches, .tested, .recurred, .withdrawn} AS cluster

// name: cure
// Finds a cluster's latest cured failure, or else any of its failures if a person edited its lesson.
MATCH (c:failure_cluster {id: $cluster}) WHERE c.project = $project
CALL (c) {
  MATCH (f:failure_pattern {solves: c.id}) WHERE f.timestamp IS NOT NULL
  RETURN f ORDER BY f.solves DESC, f.timestamp DESC LIMIT 1
  UNION ALL MATCH (f:failure_pattern)-[:instance_of]->(c) WHERE c.lesson IS NOT NULL RETURN f LIMIT 1
}
RETURN f.id AS id LIMIT 1

// name: clusters
MATCH (f:failure_pattern)
WHERE f.project = $project AND f.timestamp >= $since AND ($scope IS NULL OR f.scope = $scope)
WITH f.clusterId AS id, count(f) AS count, min(f.timestamp) AS first_seen, max(f.timestamp) AS last_seen
ORDER BY count DESC, last_seen DESC LIMIT $limit
MATCH (c:failure_cluster {id: id})
CALL (c) {
  MATCH (f:failure_pattern)-[:instance_of]->(c)
  WITH f ORDER BY f.solves IS NULL, f.timestamp DESC LIMIT 3
  RETURN collect(coalesce(f.redactedLesson, f.lessons))[0] AS learnt,
         collect({id: f.id, execution_id: f.executionId, request: f.taskDescription,
                  error_message: left(f.errorMessage, 500)}) AS examples
}
RETURN id, c.scope AS scope, c.errorType AS error_type, c.tool AS tool, c.signature AS signature, count, first_seen,
       last_seen, examples, coalesce(c.lesson, c.written, learnt) AS lesson, c.teaches AS teaches, c.given AS given,
       c.tested AS tested, c.recurred AS recurred, c.withdrawn AS withdrawn
ORDER BY count DESC, last_seen DESC

// name: unwritten
// Finds the failures of a run whose lessons a model should reword. A cluster needs that if it has no model's wording
// yet, if the wording is older than its cure, or if the wording cannot be given to runs with no scope.
MATCH (f:failure_pattern {executionId: $execution})-[:instance_of]->(c:failure_cluster)
WHERE f.project = $project AND f.teaches AND f.teaching IS NULL AND f.terms IS NOT NULL AND c.lesson IS NULL
  AND (f.private IS NULL OR f.redactedLesson IS NOT NULL)
  AND (c.written IS NULL OR (f.solves IS NOT NULL AND NOT c.writtenWithCure) OR (f.private AND c.writtenRedacted IS NULL))
WITH c, collect(f)[0] AS f
RETURN f.id AS id, coalesce(f.redactedLesson, f.lessons) AS lesson,
       CASE WHEN f.private IS NULL THEN f.taskDescription END AS request LIMIT 5

// name: rewrite
MATCH (f:failure_pattern {id: $id})-[:instance_of]->(c:failure_cluster)
SET c.written = $lesson, c.writtenFor = f.id, c.writtenWithCure = f.solves IS NOT NULL, c.writtenRedacted = f.private
