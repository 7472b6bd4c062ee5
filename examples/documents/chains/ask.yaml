description: Answers a question from the handbook, and names its sources.
steps:
  - name: answer
    system: Answer from the documents alone. Find and read them first. If they do not say, say so.
    tools: [find_documents, read_document]
    output_schema:
      type: object
      additionalProperties: false
      required: [answer, sources]
      properties:
        answer: {type: string}
        sources: {type: array, items: {type: string}}
