# The same as the embedded server's. Worth setting on any cluster that serves Latchwork.

# Or a timer takes at least a second.
history.timerProcessorMaxTimeShift:
  - value: 50ms
# On the stock server every activity waits about 100 ms for a throttled queue.
history.transferProcessorMaxPollRPS:
  - value: 1000
# The worker that schedules an activity may run it, with no trip through the task queue.
system.enableActivityEagerExecution:
  - value: true
# A frozen worker's polls stay open, and each task that one takes is lost for a heartbeat.
matching.longPollExpirationInterval:
  - value: 3s
# The server would otherwise ask its makers about new releases.
frontend.enableServerVersionCheck:
  - value: false
