"""The web console, used as a person would. Every test also fails on a script's error, a breach of
the security policy, or a request to another origin."""

import contextlib
import gzip
import json
import re
import signal
import subprocess

import pytest
from browser import Console, chromium
from playwright.sync_api import expect
from serving import PATIENCE_S

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a URL in a browser that remembers nothing."""
    with contextlib.ExitStack() as stack:

        def open_tab(url, **options):
            tab = Console(browser, re.match(r"http://[^/]*", url)[0], **options)
            stack.callback(tab.close)
            tab.page.goto(url)
            return tab

        yield open_tab


@pytest.fixture
def console(visit, server):
    tab = visit(server.urls["http"])
    tab.sign_in("admin", server.password)
    expect(tab.editor).to_be_focused()
    return tab


def get(server, path, **headers):
    with contextlib.closing(server.http()) as connection:
        connection.request("GET", path, headers={k.replace("_", "-"): headers[k] for k in headers})
        reply = connection.getresponse()
        return reply, reply.read()


def test_browsers_get_a_guarded_page_and_others_a_list_of_paths(server):
    reply, body = get(server, "/", accept="*/*")
    assert b"/v1/sql" in body and reply.getheader("vary") == "accept"
    page = gzip.decompress(get(server, "/", accept="text/html")[1]).decode()
    for path in ["", "console/licenses.txt", *re.findall(r'"(console/.*?)"', page)]:
        reply, body = get(server, f"/{path}", accept="text/html")
        policy = reply.getheader("content-security-policy")
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert reply.getheader("x-content-type-options") == "nosniff"
        assert reply.getheader("x-frame-options") == "DENY"
        assert gzip.decompress(body)
        tag = reply.getheader("etag")
        assert get(server, f"/{path}", accept="text/html", if_none_match=tag)[0].status == 304
    assert get(server, "/console/nothing.js")[0].status == 404


def test_json_has_types_on_request(server):
    for where, rows in [("true", [[1, "a"]]), ("false", [])]:
        answer = server.request("/v1/sql?types=true", f"SELECT 1 AS n, 'a' AS s WHERE {where}")
        expected = {"columns": ["n", "s"], "types": ["Int64", "Utf8"], "rows": rows}
        assert json.loads(answer) == expected
    assert "only with format=json" in server.request("/v1/sql?types=true&format=csv", "SELECT 1")


def test_signing_in_stores_no_password(visit, server):
    user, password = server.user(), "blåbær: 🫐"
    server.sql(f"ALTER USER {user} PASSWORD '{password}'")
    tab = visit(server.urls["http"])
    tab.sign_in(user, "wrong")
    expect(tab.alert).to_contain_text("Not signed in")
    tab.sign_in(user, password)
    expect(tab.page.get_by_role("banner")).to_contain_text(user)
    tab.page.reload()
    tab.sign_in(user, password, stay=True)
    expect(tab.editor).to_be_visible()
    tab.page.reload()
    expect(tab.page.get_by_role("banner")).to_contain_text(user)
    assert password not in tab.stored() and server.basic(user, password)[6:] not in tab.stored()
    assert len(server.sql(f"SHOW TOKENS FOR {user}")) == 1
    with tab.page.expect_response("**/v1/sql*"):
        tab.button("Sign out").click()
    assert server.sql(f"SHOW TOKENS FOR {user}") == [] and "fulmar_" not in tab.stored()


def test_a_user_with_few_rights_has_every_view_until_their_token_goes(visit, server):
    user, written, hidden = server.user(), server.table("n INT"), server.table("n INT")
    server.sql(f"INSERT INTO {written} VALUES (1); GRANT WRITE ON {written} TO {user}")
    [[token]] = server.sql(f"CREATE TOKEN app FOR {user}")
    tab = visit(server.urls["http"])
    tab.show("Token")
    tab.page.get_by_label("Token", exact=True).fill(token)
    tab.button("Sign in").click()
    expect(tab.page.get_by_role("complementary")).to_contain_text(written)
    expect(tab.page.get_by_text(hidden, exact=True)).to_have_count(0)
    tab.run("SELECT count(*) FROM system.encodings")
    expect(tab.cells).to_have_text(["0"])
    tab.go("Monitor")
    expect(tab.page.get_by_role("region", name="Statements", exact=True)).to_contain_text(user)
    expect(tab.page.get_by_role("region", name="Nodes")).to_contain_text("writer")
    expect(tab.alert).to_have_count(0)
    tab.go("Tables")
    tab.show("Preview")
    expect(tab.alert).to_contain_text("Not allowed")
    tab.go("Monitor")
    server.sql(f"DROP TOKEN app FOR {user}")
    expect(tab.alert).to_contain_text("Not signed in")
    assert token not in tab.stored()


def test_a_rate_limit_only_slows_the_console(visit, server):
    user = server.user("RATE LIMIT 2")
    tab = visit(server.urls["http"])
    tab.sign_in(user, user)
    expect(tab.page.get_by_text("There are no tables that you have a right to.")).to_be_visible()


def test_values_are_exact(console):
    cases = {
        "9007199254740993": "9007199254740993",
        "18446744073709551615": "18446744073709551615",
        "'12345678901234567890123456789.012345670'::DECIMAL(38, 9)": (
            "12345678901234567890123456789.012345670"
        ),
        "'-inf'::DOUBLE": "-inf",
        "[9007199254740993, NULL]": "[9007199254740993,null]",
        "{'2': 'a\"', '1': [true]}": '{"2":"a\\"","1":[true]}',
        "TIMESTAMP '2026-05-01 12:00:00.123456789'": "2026-05-01 12:00:00.123456789",
        "chr(65279) || 'é🐦' || chr(10) || chr(8238)": "\\ufeffé🐦↵\\u202e",
    }
    console.page.set_viewport_size({"width": 3000, "height": 600})
    console.run("SELECT " + ", ".join(f"{value} AS c{at}" for at, value in enumerate(cases)))
    expect(console.cells).to_have_text(list(cases.values()))
    assert console.cells.nth(2).evaluate("it => it.scrollWidth <= it.clientWidth")
    console.run("SELECT NULL AS a, '' AS b, 'NULL' AS c")
    expect(console.cells).to_have_text(["NULL", "", "NULL"])
    assert [cell.locator(".null").count() for cell in console.cells.all()] == [1, 0, 0]


def test_sorting_copying_and_downloading(console, server):
    sql = """SELECT column1 AS "=n", column2 AS s FROM (VALUES (9007199254740993, '=1+1'),
        (NULL, ''), (-5, 'a,"b"'), (9007199254740992, NULL), (10, '@x'))"""
    console.run(sql)
    with console.page.expect_download() as download:
        console.button("Download CSV").click()
    assert download.value.path().read_text() == server.request(
        "/v1/sql?format=csv&spreadsheet=true", sql
    )
    rising = ["-5", "10", "9007199254740992", "9007199254740993"]
    for order in [rising, rising[::-1]]:
        console.sort_by("=n")
        expect(console.page.locator("[role=gridcell].number")).to_have_text([*order, "NULL"])
    console.cells.first.click()
    for key in ["Shift+ArrowDown", "Shift+ArrowRight", "ControlOrMeta+c"]:
        console.page.keyboard.press(key)
    assert console.clipboard() == "9007199254740993\t'=1+1\n9007199254740992\t\n"
    console.cells.nth(1).dblclick()
    console.button("Copy the value").click()
    assert console.clipboard() == "=1+1"


def test_a_huge_result_is_cut_short_and_its_query_stopped(console, server):
    query, is_running = server.endless_query()
    console.run(query.replace("max(value)", "value"))
    expect(console.status).to_contain_text("First 10,000 rows")
    server.wait_until(lambda: not is_running())
    assert console.cells.count() < 100
    console.page.get_by_role("grid").press("End")
    expect(console.cells.last).to_have_text("10000")
    expect(console.cells.last).to_be_in_viewport()
    console.run("SELECT repeat('x', 1000000) || value FROM range(40)")
    expect(console.page.get_by_text("The result is larger than 32 MiB.")).to_be_visible()


def test_cancelling(console, server):
    for cancel in [console.button("Cancel").click, lambda: console.editor.press("Escape")]:
        query, is_running = server.endless_query()
        console.write(query)
        console.editor.press("ControlOrMeta+a")
        console.button("Run selection").click()
        expect(console.page.get_by_text("Running for")).to_be_visible()
        server.wait_until(is_running)
        cancel()
        expect(console.page.get_by_text("Cancelled", exact=True)).to_be_visible()
        server.wait_until(lambda is_running=is_running: not is_running())


def test_errors_point_at_their_place_and_void_earlier_rows(console):
    for sql in ["-- a\nSELECT '🐦', 1 oops here", "SELECT 1;\n-- b\n  SELECT\n 1 oops here"]:
        console.run(sql)
        expect(console.alert.locator("mark")).to_have_text("here")
    console.button("Go to the error").click()
    console.page.keyboard.insert_text("-- ")
    console.run()
    expect(console.page.get_by_role("columnheader")).to_contain_text("oops")
    console.page.get_by_label("Row limit").select_option("100000")
    console.run("SELECT value, 1 / (value - 60000) FROM generate_series(1, 70000)")
    expect(console.alert).to_contain_text(re.compile("by zero", re.IGNORECASE))
    expect(console.cells).to_have_count(0)


def test_the_editor_completes_and_runs_a_selection(console):
    console.run('CREATE TABLE "Odd ""one" ("Play Time" INT); INSERT INTO "Odd ""one" VALUES (-7)')
    expect(console.page.get_by_role("complementary")).to_contain_text('Odd "one')

    def complete(start, wanted):
        console.page.keyboard.type(start)
        console.page.get_by_role("option", name=wanted).first.click()

    console.write("SELECT 1;\nFROM ")
    complete("Odd", 'Odd "one')
    complete(" SELECT sign", re.compile("^signum"))
    complete("(Play", "Play Time")
    expect(console.editor).to_contain_text('FROM "Odd ""one" SELECT signum("Play Time")')
    console.write("SELECT 1 ")
    for start, key in [("sig", "Enter"), ("limi", "Tab")]:
        console.page.keyboard.type(start)
        expect(console.page.get_by_role("listbox")).to_be_visible()
        # The editor takes no key for a list that has only just opened.
        console.page.wait_for_timeout(100)
        console.page.keyboard.press(key)
    expect(console.editor.locator(".cm-line")).to_have_text(["SELECT 1 sig", "LIMIT"])
    console.write("CREATE TABLE never (n INT);\nSELECT 42")
    console.editor.press("Shift+Home")
    console.run()
    expect(console.cells).to_have_text(["42"])
    console.run("SELECT * FROM never")
    expect(console.alert).to_contain_text("No such table")


def test_history_and_tabs_are_kept_without_secrets(console, server):
    console.run("SELECT 'kept'")
    console.button("New query").click()
    for sql in [f"ALTER USER {server.user()} PASSWORD 'hush'", "CRATE USER u PASSWORD 'hush'"]:
        console.run(sql)
        assert "hush" not in console.stored()
    console.page.reload()
    console.sign_in("admin", server.password)
    expect(console.editor).to_have_text("SELECT 'kept'")
    console.button("Close query 1").click()
    console.show("History")
    console.page.locator(".history").get_by_role("button").click()
    expect(console.editor).to_have_text("SELECT 'kept'")


def test_charts(console):
    console.run("""SELECT make_date(2026, 5, 1 + value / 2) AS day,
        CASE value % 2 WHEN 0 THEN 'even' ELSE 'odd' END AS parity, value * 1000 AS total
        FROM generate_series(0, 5)""")
    console.show("Chart")
    page, tip = console.page, console.page.get_by_role("tooltip")
    page.get_by_role("img", name="line chart of total by day").hover()
    expect(tip).to_have_text("2026-05-02odd3,000even2,000")
    console.button("Scatter").click()
    expect(page.get_by_role("img", name="scatter chart of total by day")).to_be_visible()
    console.button("Bar").click()
    page.get_by_label("Split by").select_option("Nothing")
    page.get_by_role("img", name="bar chart of total by day").hover()
    expect(tip).to_have_text("2026-05-02total5,000")
    expect(page.get_by_text("Rows with the same day are summed.")).to_be_visible()
    console.run("SELECT 1e17 - 16 * value AS x, 1e17 + 16 * value AS y FROM range(3)")
    page.get_by_role("img", name="scatter chart of y by x").hover()
    expect(tip).to_contain_text("1E17")
    console.run("SELECT 'a'")
    expect(page.get_by_text("A chart needs a column of numbers.")).to_be_visible()


def test_a_profile_draws_each_step_and_runs_nothing_else(console, server):
    table = server.table("n BIGINT")
    server.sql(f"INSERT INTO {table} SELECT * FROM generate_series(1, 300)")
    join = f"SELECT * FROM {table} a JOIN generate_series(1, 120) b ON n = value"
    console.run(f"DROP TABLE {table};\n{join};", keys="ControlOrMeta+Shift+Enter")
    steps = console.page.locator(".step")
    steps.filter(has_text=re.compile("^HashJoin.*120 rows")).click()
    expect(console.page.get_by_role("complementary", name="Step")).to_contain_text("join_type")
    expect(steps.filter(has_text=f"table={table}")).to_have_count(1)
    assert server.sql(f"SELECT count(*) FROM {table}") == [[300]]
    console.run(f"EXPLAIN {join}")
    expect(console.page.locator(".plans")).to_contain_text("HashJoinExec")


def test_a_table_shows_its_encodings_files_and_definition(console, server):
    table = server.table("n BIGINT, s TEXT")
    server.sql(f"INSERT INTO {table} SELECT value, 'v' || (value % 3) FROM range(5000)")
    server.sql("CHECKPOINT")
    for _ in range(3):
        server.sql(f"SELECT s, sum(n) FROM {table} GROUP BY s")
    server.sql(f"INSERT INTO {table} VALUES (-1, 'fresh')")
    held = f"SELECT held_in, rows FROM system.encodings WHERE table_name = '{table}'"
    server.wait_until(lambda: server.sql(held) == [["cache", 5000], ["memtable", 1]] * 2)
    console.go("Tables")
    console.page.get_by_role("link", name=re.compile(rf"^{table}\b")).click()
    page = console.page.get_by_role("region", name="Table")
    expect(page.get_by_role("row", name="Utf8View")).to_contain_text(
        re.compile("dictionary.*5,001")
    )
    console.show("Files")
    expect(console.cells.nth(0)).to_contain_text(".parquet")
    expect(console.cells.nth(1)).to_have_text("5000")
    console.show("Definition")
    expect(page).to_contain_text(f'CREATE TABLE "{table}"')
    console.button("Query").click()
    expect(console.status).to_contain_text("100 rows")

    server.sql(f"CREATE MATERIALIZED VIEW of_{table} AS SELECT s, sum(n) FROM {table} GROUP BY s")
    console.page.goto(f"{console.origin}/#/tables/public/of_{table}")
    expect(page).to_contain_text("Base rows covered")
    console.show("Definition")
    expect(page).to_contain_text("CREATE MATERIALIZED VIEW")


def test_hostile_text_stays_text(console, server):
    name, column = f"{MARKUP}\"; DROP TABLE x; --'/#%.", f"{MARKUP}__proto__"
    table = quoted(name)
    console.run(f"CREATE TABLE {table} AS SELECT '{MARKUP}' AS {quoted(column)}, 1 AS n")
    page = console.page

    def check(part, text=MARKUP):
        expect(part).to_contain_text(text)
        assert page.locator("img[src=x], body script").count() == 0

    page.get_by_role("button", name=name).click()
    check(page.locator(".leaves"), column)
    console.button("Show rows").click()
    check(console.cells.first)
    check(page.get_by_role("columnheader").first, column)
    console.show("Chart")
    page.get_by_role("img", name="bar chart").hover()
    check(page.get_by_role("tooltip"))
    console.button("Profile").click()
    check(page.locator(".plan"))
    console.run(f"SELECT '{MARKUP}'::INT")
    check(console.alert)
    console.show("History")
    check(page.locator(".history"))
    console.go("Monitor")
    check(page.locator(".problem").first)
    console.go("Tables")
    page.get_by_role("link", name=name).click()
    check(page.get_by_role("heading", level=1), name)
    console.show("Preview")
    check(console.cells.first)
    console.show("Definition")
    check(page.locator(".definition"))
    server.sql(f"DROP TABLE {table}")


def test_the_monitor_cancels_a_statement(console, server):
    query, is_running = server.endless_query()
    with contextlib.closing(server.http()) as connection:
        connection.request("POST", "/v1/sql", query, {"Authorization": server.basic()})
        server.wait_until(is_running)
        console.go("Monitor")
        row = console.page.get_by_role("row", name=query)
        row.get_by_role("button", name="Cancel").click()
        assert connection.getresponse().status == 409
    expect(row).to_contain_text("cancelled")


def test_a_narrow_dark_window(visit, server):
    tab = visit(server.urls["http"], viewport={"width": 380, "height": 700}, color_scheme="dark")
    tab.sign_in("admin", server.password)
    tab.run("SELECT 1")
    expect(tab.cells).to_be_in_viewport(ratio=1)
    for view, sign in [("Tables", "System"), ("Monitor", "Latency"), ("Query", "1 row")]:
        tab.go(view)
        expect(tab.page.get_by_role("main")).to_contain_text(sign)
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 380
    expect(tab.page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    tab.button("Switch theme").click()
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_demo_leaves_the_console_open_on_a_live_stream(visit, command, tmp_path):
    demo = [command, "demo", "--console", "--rows", "700", "--http"]
    refused = subprocess.run([*demo, "off"], capture_output=True, text=True)
    assert refused.returncode == 1 and "only on loopback" in refused.stderr
    env = {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*demo, "0"], stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            tab = visit(next(line.strip() for line in process.stdout if "#token=" in line))
            tab.button("Rows by hour").click()
            expect(tab.page.get_by_role("img", name="line chart of total by hour")).to_be_visible()
            assert "token" not in tab.page.url
            tab.go("Monitor")
            written = tab.page.get_by_role("region", name="Rows written a second")
            expect(written.locator("header b")).to_have_text(re.compile("^[1-9]"))
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()
    expect(tab.alert.first).to_contain_text("The server did not answer")
    assert list(tmp_path.iterdir()) == []
