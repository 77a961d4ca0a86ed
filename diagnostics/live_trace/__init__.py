"""Does splitting a streamed answer change the model calls that Google ADK's evaluation counts?"""
