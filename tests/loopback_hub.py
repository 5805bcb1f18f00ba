"""As much of the Hub's HTTP API as pushing and loading use, on a loopback port."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN, USER = "hf_made_up", "ann"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.requests, self.commit_status = {}, {}, [], 200

    def add(self, name, files=(), kind="model", private=False):
        return self.repos.setdefault((kind, name), {"private": private, "files": dict(files)})


def revision(repo):
    return hashlib.sha1(repr(repo["files"]).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def route(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, path))
        if path.startswith("/lfs/"):
            hub.blobs[path[5:]] = body
            return self.reply(b"")
        is_known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if not is_known and (self.command == "POST" or "whoami" in path):
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/whoami-v2":
            return self.reply({"name": USER, "auth": {"accessToken": {"role": "write"}}})
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        found = re.fullmatch(
            r"(?:/api)?(?:/(model|dataset|space)s)?/([^/]+/[^/]+?)(?:\.git)?(?:/([\w-]+)/?(.*))?", path
        )
        repo = found and hub.repos.get((found[1] or "model", found[2]))
        if not repo or (repo["private"] and not is_known):
            return self.reply({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        if found[3] in (None, "revision"):
            siblings = [{"rfilename": name} for name in repo["files"]]
            return self.reply(
                {"id": found[2], "private": repo["private"], "sha": revision(repo), "siblings": siblings}
            )
        if found[3] == "auth-check":
            may_write = found[2].startswith(f"{USER}/")
            return self.reply(
                {} if may_write else {"error": "Only its owner may write here"}, 200 if may_write else 403
            )
        return getattr(self, f"on_{found[3]}")(repo, found[4], body)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def create(self, request):
        kind, name = request.get("type", "model"), f"{request['organization']}/{request['name']}"
        status = 409 if (kind, name) in self.server.repos else 200
        self.server.add(name, kind=kind, private=request.get("visibility") == "private")
        self.reply({"url": f"{self.server.url}/{'' if kind == 'model' else kind + 's/'}{name}"}, status)

    def on_tree(self, repo, rest, body):
        names = [] if "/" in rest else repo["files"]
        self.reply([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names])

    def on_resolve(self, repo, rest, body):
        headers = {"X-Repo-Commit": revision(repo)}
        if (content := repo["files"].get(rest.partition("/")[2])) is None:
            return self.reply({"error": "Not found"}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.reply(content, 200, headers | {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'})

    def on_preupload(self, repo, rest, body):
        modes = {
            file["path"]: "lfs" if file["path"].endswith((".safetensors", ".parquet")) else "regular"
            for file in json.loads(body)["files"]
        }
        self.reply(
            {
                "files": [
                    {"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()
                ]
            }
        )

    def on_info(self, repo, rest, body):
        objects = [
            each | {"actions": {"upload": {"href": f"{self.server.url}/lfs/{each['oid']}"}}}
            for each in json.loads(body)["objects"]
        ]
        self.reply({"transfer": "basic", "objects": objects})

    def on_commit(self, repo, rest, body):
        if self.server.commit_status != 200:
            return self.reply({"error": "Refused"}, self.server.commit_status)
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                repo["files"][value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                repo["files"][value["path"]] = self.server.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del repo["files"][value["path"]]
        return self.reply(
            {"commitUrl": f"{self.server.url}/a/b/commit/{revision(repo)}", "commitOid": revision(repo)}
        )
