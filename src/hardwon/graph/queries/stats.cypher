// name: stats_runs
MATCH (n:chain_execution)
WHERE n.project = $project AND n.startTime >= $since AND ($scope IS NULL OR n.scope = $scope)
  AND n.status IN ['completed', 'failed']
RETURN count(n) AS count, sum(toInteger(n.status = 'completed')) AS completed,
       {p50: percentileDisc(n.duration, 0.5), p95: percentileDisc(n.duration, 0.95),
        p99: percentileDisc(n.duration, 0.99)} AS latency_ms

// name: stats_agents
// A scope has the steps of its runs, even those of a sub-chain with another scope, and such sub-chains of other runs.
MATCH (e:chain_execution)<-[:belongs_to]-(n:agent_step)
WHERE e.project = $project AND e.startTime >= $since AND ($scope IS NULL OR $scope IN [e.scope, n.scope])
  AND n.shape = 'agent' AND n.status IN ['completed', 'failed']
  AND NOT coalesce(n.errorType, '') IN ['ApprovalRejected', 'ApprovalTimedOut']
  AND (n.reusedFrom IS NULL OR n.inputTokens > 0 OR n.status = 'failed')
RETURN n.agentName AS name, count(n) AS count, sum(toInteger(n.status = 'completed')) AS completed,
       {p50: percentileDisc(n.duration, 0.5), p95: percentileDisc(n.duration, 0.95),
        p99: percentileDisc(n.duration, 0.99)} AS latency_ms
ORDER BY count DESC, name

// name: stats_tools
// A call that was cancelled, or that a person did not allow or answer, says nothing about its tool.
MATCH (e:chain_execution)<-[:belongs_to]-(s:agent_step)<-[:part_of]-(n:tool_call)
WHERE e.project = $project AND e.startTime >= $since AND ($scope IS NULL OR $scope IN [e.scope, s.scope])
  AND n.reusedFrom IS NULL AND NOT coalesce(n.errorType, '') IN
    ['Cancelled', 'ApprovalRejected', 'ApprovalTimedOut', 'QuestionDeclined', 'WaitTimedOut']
RETURN CASE n.errorType WHEN 'UnknownTool' THEN '(unknown)' ELSE n.tool END AS name,
       count(n) AS count, sum(toInteger(n.status = 'completed')) AS completed,
       {p50: percentileDisc(n.duration, 0.5), p95: percentileDisc(n.duration, 0.95),
        p99: percentileDisc(n.duration, 0.99)} AS latency_ms
ORDER BY count DESC, name

// name: stats_days
MATCH (e:chain_execution)
WHERE e.project = $project AND e.startTime >= $since AND ($scope IS NULL OR e.scope = $scope) AND e.status <> 'running'
WITH e, CASE WHEN e.status <> 'cancelled' THEN e.duration END AS duration
RETURN left(e.startTime, 10) AS day, count(e) AS runs, sum(toInteger(e.status = 'failed')) AS failed,
       sum(e.inputTokens) AS input_tokens, sum(e.outputTokens) AS output_tokens, sum(e.totalTokens) AS total_tokens,
       CASE WHEN count(e.cost) > 0 THEN sum(e.cost) END AS cost, count(e) - count(e.cost) AS unpriced_runs,
       sum(toInteger(e.status = 'completed')) AS completed,
       {p50: percentileDisc(duration, 0.5), p95: percentileDisc(duration, 0.95)} AS latency_ms
ORDER BY day
