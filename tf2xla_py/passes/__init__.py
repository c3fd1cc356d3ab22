"""Graph to graph, without shapes."""
