"""Checkpoints as keyframes and deltas.

`layout`, `threads` and `retention` import neither LangGraph nor LangChain, so the jobs start without them.
"""
