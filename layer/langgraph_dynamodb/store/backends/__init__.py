"""The vector backends that ship with the package. None imports LangGraph or numpy."""
