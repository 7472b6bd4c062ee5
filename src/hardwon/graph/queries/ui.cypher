// name: runs_by_time
// The query for a page of runs is joined from one `runs_by_` part, `runs_matching`, one `runs_in_` ordering, and
// `runs_as_rows`.
MATCH (e:chain_execution) WHERE e.project = $project AND e.startTime >= $since AND e.startTime <= $until

// name: runs_by_field
// KIND is status, scope, chain or thread. Each of those has an index that is ordered by start time.
MATCH (e:chain_execution) USING INDEX e:chain_execution(project, KIND, startTime)
WHERE e.project = $project AND e.KIND = $KIND AND e.startTime >= $since AND e.startTime <= $until

// name: runs_by_words
CALL db.index.fulltext.queryNodes('execution_search', $search) YIELD node AS e
WHERE e.project = $project AND e.startTime >= $since AND e.startTime <= $until

// name: runs_matching
  // This is a CASE because, with an OR, Neo4j would make two searches and sort every run.
  AND CASE WHEN e.startTime = $until THEN e.id < $until_id ELSE true END
  AND ($status IS NULL OR e.status = $status)
  AND ($retried IS NULL OR $retried = EXISTS { (e)<-[:derived_from]-(:chain_execution {derivation: 'retry'}) })
  AND ($scope IS NULL OR e.scope = $scope)
  AND ($chain IS NULL OR e.chain = $chain)
  AND ($thread IS NULL OR e.thread = $thread)
  AND all(term IN $terms WHERE any(spelling IN term WHERE
          toLower(e.userRequest + ' ' + coalesce(e.errorType, '') + ' ' + coalesce(e.errorMessage, '') + ' ' +
                  coalesce(e.metadata, '') + ' ' + coalesce(e.scope, '') + ' ' + coalesce(e.chain, '')) CONTAINS spelling))

// name: runs_in_time_order
// Ordering by every key of an index lets Neo4j read the index backwards and stop at the limit.
WITH e ORDER BY e.project DESC, e.startTime DESC, e.id DESC LIMIT $limit

// name: runs_in_field_order
WITH e ORDER BY e.project DESC, e.KIND DESC, e.startTime DESC, e.id DESC LIMIT $limit

// name: runs_as_rows
RETURN e {.id, .status, .startTime, .duration, .totalTokens, .cost, .chain, .scope, .derivation, .errorType,
          .thread, .failedItems,
          userRequest: left(e.userRequest, 300), errorMessage: left(e.errorMessage, 300)} AS run

// name: count_word_matches
CALL db.index.fulltext.queryNodes('execution_search', $search, {limit: $limit}) YIELD node RETURN count(*) AS count

// name: failures_by_day
MATCH (f:failure_pattern) WHERE f.project = $project AND f.clusterId IS NOT NULL AND f.timestamp >= $since
  AND ($scope IS NULL OR f.scope = $scope)
WITH f.clusterId AS id, left(f.timestamp, 10) AS day, count(*) AS count, max(f.timestamp) AS last
RETURN id, sum(count) AS count, max(last) AS last, collect([day, count]) AS days ORDER BY count DESC, last DESC

// name: cluster_by_day
MATCH (f:failure_pattern) WHERE f.project = $project AND f.clusterId = $id AND f.timestamp >= $since
RETURN left(f.timestamp, 10) AS day, count(*) AS count

// name: cluster_lessons
UNWIND $ids AS id
MATCH (c:failure_cluster {id: id}) USING INDEX c:failure_cluster(id) WHERE c.project = $project
CALL (c) {
  MATCH (f:failure_pattern {solves: c.id}) WHERE f.timestamp IS NOT NULL
  WITH f ORDER BY f.solves DESC, f.timestamp DESC LIMIT 1 RETURN collect(f.lessons)[0] AS cured
}
CALL (c) {
  MATCH (f:failure_pattern) WHERE f.project = $project AND f.clusterId = c.id AND f.timestamp IS NOT NULL
  WITH f ORDER BY f.project DESC, f.clusterId DESC, f.timestamp DESC LIMIT 1 RETURN collect(f.lessons)[0] AS latest
}
RETURN c {.id, .scope, .errorType, .tool, .signature, .teaches, .given, .tested, .recurred, .withdrawn,
          lesson: coalesce(c.lesson, c.written, cured, latest), edited: c.lesson IS NOT NULL} AS cluster

// name: cluster_failures
MATCH (f:failure_pattern) WHERE f.project = $project AND f.clusterId = $id AND f.timestamp IS NOT NULL
WITH f ORDER BY f.project DESC, f.clusterId DESC, f.timestamp DESC LIMIT $limit
RETURN f.executionId AS execution, f.timestamp AS time, f.agentName AS agent, f.taskDescription AS request,
       left(f.errorMessage, 300) AS message, EXISTS { (f)-[:occurred_in]->() } AS kept
