"""The user's end of a conversation: a streamer, tools and a recorder, on local models or a server."""
