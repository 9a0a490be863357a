"""Applications, quotas and gangs. docs/queues.md says what they do; this is the way through the code.

queues.yaml   `parser` reads it into a `config`, `checks` it, and `placement` finds a pod its queue.
a pod         Its labels are a *ticket*, its requests a *shape*. `registry` makes it an *ask* of an
              application, in a *lane*: the *accounts* (queues, users, quotas) that it answers to.
deciding      `engine` takes the first ask of the `lines`, and `verdicts` says whether its accounts have
              room and the nodes a *seat*. If so, it moves from `waiting` to `released`. Room that is put
              by for pods yet to come is a *booking*.
after that    `bookkeeper` and `settling` work out what follows from a change, a little at a time.
over time     `sweep` ends what has timed out or stalled, and preempts.
outside       `tracker` feeds the engine on every replica; the leader's `releaser` writes to the API.
"""
