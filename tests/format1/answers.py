"""Records what a running server answers, for `tests/product/upgrade.rs` to compare."""

import html
import json
import re
import urllib.request
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from messages import Json

PERIOD = "from=2026-11-01&to=2027-01-01"
REPORT_QUERIES = [
    "by=month,model",
    "by=day,app",
    "by=user,tag.team",
    "by=tag.env",
    "by=conversation",
    "by=week&tz=America/New_York",
    "by=month,app&tz=Europe/Berlin",
    "by=hour&tz=Asia/Kathmandu",
    "by=day&user=u7&tag.team=care",
    "by=app&model=claude-opus-5",
    "by=model&app=(none)",
    "by=day&conversation=ticket-81",
    "by=month&detail=rate",
    "by=app,model&detail=rate",
    "detail=call",
]
FINDING_QUERIES = ["", "&app=support", "&user=u8"]
# The wording of advice is not stored, so a release may change it.
ADVICE_FIELDS = ["title", "fix"]
# For each CSS selector that the test uses, a pattern that matches the same elements in the pages of release 0.1.
ELEMENT_PATTERNS = {
    "h1": r"<h1>(.*?)</h1>",
    "dd.value": r'<dd class="value[^"]*">(.*?)</dd>',
    "p.quote": r'<p class="quote">(.*?)</p>',
    "td": r"<td[^>]*>(.*?)</td>",
    "td a[href^='/calls/']": r'<td[^>]*><a href="/calls/[^"]*">(.*?)</a>',
}


@dataclass
class Client:
    url: str
    key: str

    def get_text(self, path: str) -> str:
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {self.key}"})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request) as response:
            return str(response.read().decode())

    def get_json(self, path: str) -> Any:
        return json.loads(self.get_text(path))

    def get_elements(self, path: str, selectors: list[str]) -> dict[str, list[str]]:
        page = self.get_text(path)
        return {selector: select_text(page, selector) for selector in selectors}


def select_text(page: str, selector: str) -> list[str]:
    elements = re.findall(ELEMENT_PATTERNS[selector], page, re.DOTALL)
    return [html.unescape(re.sub(r"<[^>]*>", "", element)).strip() for element in elements]


def record_findings(client: Client, path: str) -> Json:
    findings = client.get_json(path)["findings"]
    for finding in findings:
        for name in ADVICE_FIELDS:
            del finding[name]
    return {"findings": findings}


def record_pages(client: Client, calls: list[Json]) -> Json:
    selectors_by_path = {f"/conversations?{PERIOD}&sort={sort}": ["td"] for sort in ["avoidable", "compactions"]}
    selectors_by_path[f"/conversations?{PERIOD}&sort=recent&app=support"] = ["td"]
    for call in calls:
        conversation_path = f"/conversations/{quote(call['conversation_id'], safe='')}"
        selectors_by_path[conversation_path] = ["h1", "dd.value", "td a[href^='/calls/']"]
        selectors_by_path[f"/calls/{call['id']}"] = ["h1", "dd.value", "p.quote"]
    for logged_id in ["msg_with_request", "req_with_request", "req_400"]:
        selectors_by_path[f"/calls/{logged_id}"] = ["h1", "dd.value"]
    return {path: client.get_elements(path, selectors) for path, selectors in selectors_by_path.items()}


def record_answers(client: Client) -> Json:
    calls = client.get_json(f"/api/v1/calls?{PERIOD}&limit=700")["calls"]
    report_paths = [f"/api/v1/report?{PERIOD}&{query}" for query in REPORT_QUERIES]
    report_paths.append("/api/v1/report?by=app&from=2026-11-30T23:58:10Z&to=2026-12-03T10:07:00Z")
    finding_paths = [f"/api/v1/findings?{PERIOD}{query}" for query in FINDING_QUERIES]
    return {
        "total": client.get_json("/api/v1/report")["total"],
        "calls": calls,
        "reports": {path: client.get_json(path) for path in report_paths},
        "findings": {path: record_findings(client, path) for path in finding_paths},
        "pages": record_pages(client, calls),
    }
