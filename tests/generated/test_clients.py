"""Follows docs/openapi.md: generates each client with the commands there, and runs the example that uses it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from server import ROOT

GUIDE = (ROOT / "docs/openapi.md").read_text()


def block(section, language):
    return re.search(rf"\n## {section}\n.*?```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


@pytest.fixture
def follow(server, tmp_path):
    def follow(section, language, file):
        """Returns the lines that the commands printed."""
        code, commands = block(section, language), block(section, "sh")
        (tmp_path / file).write_text(code.replace("http://127.0.0.1:8080", server.url))
        # The tools are installed already, at the versions that are pinned.
        commands = re.sub(r"(?m)^(pip|npm) install .*", "", commands).replace("http://127.0.0.1:8080", server.url)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "API_KEY": server.admin_key}
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout.splitlines()

    return follow


def test_openapi_python_client(follow):
    assert follow("Python", "python", "example.py")[-3:] == ["{'item': 'lamp', 'price': 40}", "True", "Hello"]


def test_openapi_typescript(follow, tmp_path):
    (tmp_path / "node_modules").symlink_to(os.environ["NODE_TOOLS"])
    # The compiler fails if one of these is not an error, as it would not be if the types were `any`.
    (tmp_path / "mistakes.mts").write_text(
        """
        import type { components } from "./tidings.js";
        export function read(event: components["schemas"]["Event"]) {
          // @ts-expect-error
          if (event.type === "reaction.added") event.data.message;
          // @ts-expect-error
          if (event.type === "message.created") event.data.message?.seq.toUpperCase();
        }
        """
    )
    assert follow("TypeScript", "ts", "example.mts")[-3:] == ["{ item: 'lamp', price: 40 }", "true", "Hello"]
