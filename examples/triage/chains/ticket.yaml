description: Sorts one ticket, settles it and replies.
inputs: {ticket: null}
budget: {tokens: 50000}
steps:
  - name: sort
    system: You sort help desk tickets.
    output_schema:
      type: object
      additionalProperties: false
      required: [kind]
      properties:
        kind: {type: string, enum: [refund, question, complaint]}

  - name: settle
    when: steps.sort.output.kind == "refund"
    system: Refund what the customer paid. Then say in one sentence whether that was done.
    prompt: "{{ request }}"
    tools: [refund]

  - name: draft
    system: You write short, friendly replies. Promise nothing that has not been done.
    prompt: |
      The customer wrote: {{ request }}
      What was done: {{ steps.settle.output or "nothing" }}

  - name: send
    tool: send_reply
    args: {text: "{{ steps.draft.output }}"}
