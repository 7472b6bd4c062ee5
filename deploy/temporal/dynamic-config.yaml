# Temporal reads this file again every minute.

# These two remove most of Temporal's delay between an agent's turns.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 10000

# The version check reports usage.
frontend.enableServerVersionCheck:
  - value: false
