"""One request to an OpenAI-compatible server. In an evaluation, Sapwood sets these three variables."""

import json
import os
import urllib.request


def chat(system, *turns, **settings):
    """`turns` alternate between the user and the model, and end with the user's."""
    messages = [{"role": "system", "content": system}]
    messages += [{"role": "assistant" if i % 2 else "user", "content": turn} for i, turn in enumerate(turns)]
    body = {"model": os.environ["OPENAI_MODEL"], "messages": messages, **settings}
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"] or ""
