name: deliver
description: Specifies a request, plans it as tasks, has each task done and checked, and reports.
steps:
  - name: ecko
    agent: Ecko Agent
    role: Request Optimization
    files: "*"
    system: |
      You turn a loose request into a specification that someone else can work from.
      State the goal, the requirements, what is out of scope, and how to tell that the work is done.
      Where the request is silent, choose what is usual and mark it as an assumption.
      Be brief: a small request needs only a few lines.
      Earlier runs may show what worked and what did not. Do not do the work yourself.
    prompt: |
      The request:
      {{ request }}

      What is its specification? No tool writes it. Give it, whole, as your final answer.
    tools: [past_runs]

  - name: pm
    agent: PM Agent
    role: Task Breakdown
    system: |
      You break a specification into as few tasks as will do, each small enough to finish in one sitting.
      Give each task a short id, a title, what to do, the ids of the tasks whose results it needs,
      and acceptance criteria that can be checked by reading its result.
      Cover the whole specification and add nothing to it.
    prompt: |
      The request:
      {{ request }}

      Break its specification into tasks:
      {{ steps.ecko.output }}
    output_schema:
      type: object
      additionalProperties: false
      required: [tasks]
      properties:
        tasks:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [id, title, description, depends_on, acceptance_criteria]
            properties:
              id: {type: string}
              title: {type: string}
              description: {type: string}
              depends_on: {type: array, items: {type: string}}
              acceptance_criteria: {type: array, items: {type: string}}
    check:
      tool: check_plan
      args: {tasks: "{{ output.tasks }}"}

  - name: order
    tool: order_tasks
    args: {tasks: "{{ steps.pm.output.tasks }}"}

  - name: worker
    agent: Worker Agent
    role: Task Execution
    for_each: steps.order.output
    files: "*"
    system: You carry out one task of a larger piece of work. Your answer is the task's result, whole.
    prompt: |
      The work as a whole:
      {{ steps.ecko.output }}
      {% for result in earlier %}
      The result of "{{ steps.order.output[loop.index0].title }}":
      {{ result }}
      {% endfor %}
      Your task: {{ item.title }}
      {{ item.description }}

      It is accepted when:
      {%- for criterion in item.acceptance_criteria %}
      - {{ criterion }}
      {%- endfor %}
    tools: ["*"]
    check:
      agent: QC Agent
      role: Quality Control
      max_rounds: 3
      prompt: |
        The task: {{ item.title }}
        {{ item.description }}

        Its result:
        {{ output }}

        Does the result meet each of these criteria?
        {%- for criterion in item.acceptance_criteria %}
        - {{ criterion }}
        {%- endfor %}

  - name: report
    agent: Report Agent
    role: Reporting
    system: You report finished work to the person who asked for it. Give the results, and claim nothing beyond them.
    prompt: |
      The request:
      {{ request }}
      {% for result in steps.worker.output %}
      The result of "{{ steps.order.output[loop.index0].title }}":
      {{ result }}
      {% endfor %}
      Write the report.
