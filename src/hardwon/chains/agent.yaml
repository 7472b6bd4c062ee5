name: agent
description: One agent with the calculator, search where it is set, and every tool of the project.
steps:
  - name: agent
    role: Problem Solving
    tools: ["*"]
