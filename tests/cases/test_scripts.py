"""Python and PowerShell as bug reports give them. The harness reads them, and never runs them."""

import base64
import runpy
import shutil
from pathlib import Path

import pytest

from harness.cases.codes import draw_code
from harness.cases.pasted.bodies import parse_pasted
from harness.cases.pasted.reading import read_body
from harness.core.errors import UsageError
from tests.recording_server import recording

PNG = draw_code("A").read()
DATA = base64.b64encode(PNG).decode()
SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
OLLAMA = {
    "messages": [{"role": "user", "content": 'It\'s "F"\n5', "images": [DATA]}],
    "stream": False,
    "options": {"temperature": 0.5, "num_predict": -1},
}
POWERSHELL = [
    """
PS C:\\work> $image = [Convert]::ToBase64String([IO.File]::ReadAllBytes("C:\\work\\sign.png"))
$Seats = 5  # it's five
$body = @{
    model = $env:MODEL
    messages = @(
        [ordered]@{ role = 'user'; content = "It's `"F`"`n$($seats)"; images = @($image) }
    )
    stream = $False
    "options" = @{ temperature = 0.5; num_predict = -1 }
} | ConvertTo-Json -Depth 10 -Compress
try {
  $reply = Invoke-RestMethod -Uri http://127.0.0.1:1/api/chat -Method Post `
    -Headers @{Authorization = "Bearer sk-in-the-paste"} `
    -Body ([System.Text.Encoding]::UTF8.GetBytes($body))
  $reply.message.content
} catch { Write-Host "Failed: $_" }
""",
    """
[byte[]]$bytes = Get-Content -Path (Resolve-Path .\\sign.png) -AsByteStream -Raw
$b64 = [System.Convert]::ToBase64String($bytes)
$call = @{ Uri = $null
  Body = @"
{"messages": [{"role": "user", "content": "It's \\"F\\"\\n5", "images": ["$b64"]}],
 "stream": false, "options": {"temperature": 0.5, "num_predict": -1}}
"@
}
$call.uri = "$env:HOST/api/chat"
irm @call -Method POST | Select-Object -ExpandProperty message
""",
    """It's broken:
```powershell
(Invoke-WebRequest -method POST -Body '{"messages": [{"role": "user", "images": ["<sign.png>"],
 "content": "It''s \\"F\\"\\n5"}], "options": {"temperature": 0.5, "num_predict": -1},
 "stream": false}' -uri http://127.0.0.1:1/api/chat ).Content | ConvertFrom-json
```
""",
]
POST = "\nInvoke-RestMethod http://127.0.0.1:1/api/chat -Body ($a | ConvertTo-Json -Depth 99)"
ASK = 'client.chat.completions.create(messages=[{"role": "user", "content": text}])\n'


@pytest.fixture
def paste(tmp_path, monkeypatch):
    (tmp_path / "report").mkdir()
    monkeypatch.chdir(tmp_path / "report")
    Path("sign.png").write_bytes(PNG)
    Path("../outside.txt").write_text("private")

    def paste(text):
        Path("report.txt").write_text(text)
        request = read_body(Path("report.txt"))[0]
        assert "sk-in-the-paste" not in request.model_dump_json()
        return request

    return paste


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_is_read_as_its_real_client_sends_it(script, paste, monkeypatch):
    shutil.copy(script, "script.py")
    with recording() as server:
        monkeypatch.setenv("URL", server.url)
        runpy.run_path("script.py", run_name="__main__")
    [(path, body)] = server.calls
    assert paste(script.read_text()) == parse_pasted(body, url=path)


def test_the_ollama_and_anthropic_clients_are_read(paste):
    """The bodies are those that ollama 0.6.5 and anthropic 2.25.0 send."""
    images = "['sign.png', Path('sign.png'), open('sign.png', 'rb').read()]"
    turns = f"[{{'role': 'user', 'content': '', 'images': {images}}}]"
    request = paste(
        f"from ollama import Client\nClient().chat('m', {turns}, think=False, format=None)"
    )
    body = {"messages": [{"role": "user", "images": [DATA] * 3}], "think": False}
    assert request == parse_pasted(body | {"stream": False, "tools": []}, url="/api/chat")
    request = paste(
        "anthropic.Anthropic(api_key='sk-in-the-paste').messages.create(\n"
        "  model='m', max_tokens=20, messages=[], extra_body={'top_k': 3})"
    )
    body = {"max_tokens": 20, "messages": [], "top_k": 3}
    assert request == parse_pasted(body, url="/v1/messages")


def test_an_image_in_the_script_itself_is_kept_whole(paste):
    assert len(DATA) > 1000
    request = paste(f"ollama.generate('m', 'Hi', images=[b'{DATA}'.decode(), '{DATA}'])")
    assert [image.read() for image in request.images] == [PNG, PNG]


@pytest.mark.parametrize("text", POWERSHELL, ids=["table", "here-string", "inline"])
def test_powershell_is_read(text, paste):
    assert paste(text) == parse_pasted(OLLAMA, url="/api/chat")


@pytest.mark.parametrize(
    "text",
    [
        f"Set:\n```py\ntext = 'Hi'\n```\n```\npip install x\n```\n1. Run:\n  ```\n  {ASK}  ```",
        f"> ```python\n> text = 'Hi'\n> {ASK}> ```",
        f">>> text = 'Hi'\n>>> {ASK}ChatCompletion(id='1' ...",
        f"def test_it(client, text='Hi'):\n    {ASK}",
        f"import os\nos.system('touch ran')\nopen('ran', 'w').write('x')\ntext = 'Hi'\n{ASK}",
        "import requests\nrequests.post(f'{HOST}/api/pull', json={'model': 'm'})\n"
        "requests.post(HOST + '/v1/chat/completions', json={'api_key': 'sk-in-the-paste',\n"
        "  'messages': [{'role': 'user', 'content': 'Hi'}]})",
        """```\ncurl http://127.0.0.1:1/v1/chat/completions --data-raw \\
$'{"messages": [{"role": "user", "content": "H\\u0069"}]}'\n```
The log:\n```\nit's got '{"messages": []}'\n```""",
    ],
    ids=["blocks", "quoted", "prompt", "uncalled", "effects", "requests", "browser"],
)
def test_a_script_is_found_in_its_wrapping(text, paste):
    written = paste(text).written
    assert written.route == "chat"
    assert written.body == {"messages": [{"role": "user", "content": "Hi"}]}
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"import os\ntext = os.environ['P'].strip()\n{ASK}", r"os.environ\['P'\].* line 2"),
        (f"Run:\n\n```python\ntext = f'{{input()}}?'\n{ASK}```", r"input\(\) on line 4 cannot"),
        (f"\n{ASK}", "text on line 2 cannot"),
        (f"text = 'a'\nif coin():\n    text = 'b'\n{ASK}", r"coin\(\) on line 2"),
        (f"text = ['a']\nsame = text\nif coin():\n    same.append('b')\n{ASK}", r"coin\(\)"),
        (
            f"text = ['a', 'b']\nrandom.shuffle(text)\ntext = text[0]\n{ASK}",
            r"shuffle\(\) on line 2",
        ),
        (
            f"def f():\n    if coin():\n        return 'a'\n    return 'b'\ntext = f()\n{ASK}",
            "coin",
        ),
        (f"text = open('../outside.txt').read()\n{ASK}", "Line 1 reads .* Put outside.txt beside"),
        (f"text = '{{0.__class__}}'.format(1)\n{ASK}", "The format on line 1"),
        (
            "from PIL import Image, ImageDraw\nimage, out = Image.new('L', (9, 9)), io.BytesIO()\n"
            "pen = ImageDraw.Draw(image)\nimage.save(out, 'PNG')\n"
            f"text = str(out.getvalue())\n{ASK}",
            r"ImageDraw.Draw\(\) on line 3",
        ),
        (f"text = 'a'\n{ASK}text = 'b'\n{ASK}", "several requests .see line 2 and line 4"),
        (f"text = 'a\n{ASK}", "Line 1 is not valid Python"),
        (POWERSHELL[0].replace("$Seats = 5", "$Seats = Read-Host"), "Read-Host on line 3 cannot"),
        (POWERSHELL[0].replace("$Seats = 5", "if ($x) { $Seats = 5 }"), "What if sets on line 3"),
        ("$a = @{messages = @()}\n$a['n'] = 2" + POST, "The index on line 2"),
        ("$a = @{messages = @()}\n[void]$a.Add('n', 2)" + POST, ".Add on line 2"),
        (f"class Bot:\n  def ask(self, text):\n    {ASK}", "line 3 is inside the class Bot"),
        ("llm.generate(messages)", "It holds no request"),
        (POWERSHELL[0].replace("-Depth 10", ""), "ConvertTo-Json on line 11 .* Add -Depth 3"),
        ("""curl http://127.0.0.1:1/v1/embeddings -d '{"input": "a"}'""", "goes to '/v1/embed"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_known_is_named_with_its_line(text, words, paste):
    with pytest.raises(UsageError, match=words):
        paste(text)


CURL = """\ncurl http://127.0.0.1:1/api/chat -d '{"messages": []}'"""
TOO_MUCH = {
    "product": (f"text = 'a' * 10**12\n{ASK}", "grow past"),
    "doubled": (f"text = 'a'\nfor i in range(99):\n    text += text\n{ASK}", "grow past"),
    "replaced": (f"a = 'a' * 10**6\ntext = a.replace('a', a)\n{ASK}", "grow past"),
    "joined": (f"a = 'a' * 10**6\ntext = a.join(a)\n{ASK}", "grow past"),
    "formatted": (f"text = ('{{0}}' * 10**4).format('a' * 10**6)\n{ASK}", "grow past"),
    "wide": (f"text = f'{{1:999999999999}}'\n{ASK}", "The width"),
    "power": (f"text = 9**9**9\n{ASK}", "The power"),
    "pixels": (f"text = Image.new('RGB', (10**5, 10**5))\n{ASK}", "grow past"),
    "shared": (f"text = []\nfor i in range(50):\n    text = [text, text]\n{ASK}", "steps"),
    "circular": (f"text = []\ntext.append(text)\n{ASK}", "nested more than 64"),
    "loop": (f"for i in range(10**18):\n    pass\n{ASK}", "steps"),
    "recursion": (f"def f():\n    return f()\ntext = f()\n{ASK}", "calls nest"),
    "long sum": (f"text = {'1 + ' * 50_000}1\n{ASK}", "nested too deeply"),
    "sum as data": (f"text = {'a+' * 500_000}a\n{ASK}", "line 1"),
    "long code": ("a = 1\n" * 200_000 + ASK, "over 1 MiB"),
    "deep JSON": ('{"messages": ' + "[" * 99 + "]" * 99 + "}", "nested more than 64"),
    "deeper JSON": ('{"messages": ' + "[" * 10**5, "nested too deeply"),
    "shell doubled": ("A=aaaa\n" + "A=$A$A\n" * 99 + CURL, "grow past"),
    "powershell doubled": ("$a = 'a'\n" + '$a = "$a$a"\n' * 99 + POST, "grow past"),
    "powershell shared": ("$a = 1\n" + "$a = @{a = $a; b = $a}\n" * 50 + POST, "steps"),
    "powershell deep": ("$a = " + "(" * 10**4 + POST, "nested more than 64"),
}


@pytest.mark.parametrize(("text", "words"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_input_past_a_limit_is_refused(text, words, paste):
    with pytest.raises(UsageError, match=words):
        paste(text)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(129 * 2**20)
    with pytest.raises(UsageError, match="the limit is 128 MiB"):
        read_body(tmp_path / "huge.json")
