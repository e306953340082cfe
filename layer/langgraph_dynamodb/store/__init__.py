"""Long-term memory. Nothing is imported here, so that the jobs start without LangGraph or numpy."""
