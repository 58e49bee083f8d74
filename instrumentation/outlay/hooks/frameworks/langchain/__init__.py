"""LangChain and LangGraph, which share their tools and their models."""
