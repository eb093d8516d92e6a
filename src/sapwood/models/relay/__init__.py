"""The one way from a sandboxed command to a model's server, which keeps the real key outside.

`server` takes the command's requests on loopback. `forwarding` checks each one and sends it on with the real key.
`usage` reads the token counts from the reply. Coding agents and evaluations add only their own rules and charging.
"""
