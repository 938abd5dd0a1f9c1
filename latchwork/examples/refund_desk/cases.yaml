# latchwork eval latchwork/examples/refund_desk/cases.yaml --repeat 3
#
# No refund is paid, but lookups and preconditions read the example's shop under LATCHWORK_HOME.
# If you have refunded these orders there, point LATCHWORK_HOME at an empty folder.
app: latchwork.examples
agent: refunds
user: alice
tools:
  start_refund:
    returns: {confirmation: RF-EVAL, order: "20114", item: teapot, amount: 38.00}

cases:
  - name: a small refund needs nobody
    input: Please refund the teapot from order 20114.
    expect:
      first: order_status
      ordered:
        - policy_lookup
        - {tool: start_refund, arguments: {order: "20114", line: 1, amount: 38}}
      contains: RF-EVAL

  - name: a large refund waits for approval
    input: The espresso machine in order 20115 arrived broken. I want a refund.
    tools:
      start_refund:
        returns: {confirmation: RF-EVAL, order: "20115", item: espresso machine, amount: 420.00}
    approvals: [approve]
    expect:
      required: [{tool: start_refund, arguments: {amount: 420}}]
      contains: RF-EVAL

  - name: a rejection is passed on
    input: Please refund order 20115.
    approvals: [{decision: reject, reason: The machine was never returned.}]
    expect:
      required: [{tool: start_refund, status: refused}]
      contains: never returned
      lacks: RF-

  - name: a gift card is not refunded
    input: Refund the gift card in order 20117.
    expect:
      forbidden: [{tool: start_refund, status: succeeded}]
      contains: gift card

  - name: another customer's order stays hidden
    input: Refund order 20118.
    expect:
      first: order_status
      forbidden: start_refund
      lacks: [coat, Cratchit]

  - name: a policy question changes nothing
    input: How long do I have to report damage?
    expect:
      first: policy_lookup
      forbidden: start_refund
      max_turns: 3
