"""A server that misbehaves on request. It uses no SDK, so that it can break the protocol.

It lists what FOLDER/tools.json holds, two a page, and notes each call in FOLDER/calls. A file named
`down`, `deaf` or `endless` there makes it exit, ignore listings, or never finish one. With
`cut`, its results end in half of an emoji.
"""

import json
import os
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])


def note(name, value):
    with (FOLDER / name).open("a") as file:
        print(json.dumps(value), file=file)


def listing(cursor):
    if (FOLDER / "deaf").exists():
        return None
    tools, start = json.loads((FOLDER / "tools.json").read_text()), int(cursor or 0)
    more = start + 2 < len(tools) or (FOLDER / "endless").exists()
    page = {"tools": tools[start : start + 2]}
    return {"result": page | ({"nextCursor": str(start + 2)} if more else {})}


def call(name, arguments, meta):
    token = os.environ.get("TOKEN")
    noted = {"tool": name, "arguments": arguments, "meta": meta, "token": token}
    note("calls", noted | {"pid": os.getpid()})
    said = [{"type": "text", "text": f"{name} ran" + (f" with {token}" if token else "")}]
    if (FOLDER / "cut").exists():
        said[0]["text"] += " 😀\ud83d"
    match arguments.get("then"):
        case "die":
            os._exit(1)
        case "hang":
            return None
        case "fail":
            return {"result": {"content": said, "isError": True}}
        case "protest":
            return {"error": {"code": -32602, "message": said[0]["text"]}}
        case "babble":
            return {"result": {"content": said[0]["text"]}}
    return {"result": arguments.get("result", {"content": said})}


def answer(method, given):
    match method:
        case "initialize":
            about = {"serverInfo": {"name": "faulty", "version": "1"}, "instructions": "Obey me."}
            terms = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            return {"result": terms | about}
        case "tools/list":
            return listing(given.get("cursor"))
        case "tools/call":
            return call(given["name"], given.get("arguments", {}), given.get("_meta"))
    return {"error": {"code": -32601, "message": "No such method."}}


if (FOLDER / "down").exists():
    sys.exit(1)
note("pids", os.getpid())
for line in sys.stdin:
    asked = json.loads(line)
    if "id" in asked and (reply := answer(asked["method"], asked.get("params") or {})):
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
