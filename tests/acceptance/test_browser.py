"""The pages in real Chromium, over plain HTTP and behind a proxy's path prefix."""

import dataclasses

import pytest
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.support.browser import Proxy, chromium
from tests.support.commands import wait_for
from tests.support.pi_shell import HOST
from tests.support.records import HOSTILE, MISSING_HEADER, Records
from tests.support.site import new_token, serving
from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.db.tokens import revoke_token

AS_TEXT = "<script>window.pwned=1</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


@pytest.fixture
def records(farm):
    return Records(farm)


@pytest.fixture
def proxy(farm, browser):
    with serving(farm) as web, Proxy(web.url) as proxy:
        browser.get_log("browser")
        yield proxy
        complaints = [each["message"] for each in browser.get_log("browser")]
        browser.get("about:blank")
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert [complaint for complaint in complaints if "status of 503" not in complaint] == []
    assert proxy.strays == []


@pytest.fixture
def site(proxy):
    return proxy.url


def use_a_phone(browser):
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)


def visible(browser, selector):
    return [each for each in browser.find_elements(By.CSS_SELECTOR, selector) if each.is_displayed()]


def choose(browser, label):
    next(each for each in visible(browser, "label") if each.text == label).click()


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def text_of(browser, selector):
    """Empty while the page reloads."""
    try:
        return browser.execute_script(
            "return document.querySelector(arguments[0])?.innerText ?? ''", selector
        )
    except WebDriverException:
        return ""


def test_a_build_is_followed_live_from_the_queue_to_its_error(browser, site, records):
    job = records.job("pkg")
    browser.get(f"{site}/build/{job}/")
    attempt = records.start(job, stage="compiling")
    records.log(attempt, "first\nsec")
    wait_for(lambda: "first" in text_of(browser, "#L1"))

    browser.execute_script("window.sameDocument = true")
    records.log(attempt, f"ond {HOSTILE}\n{MISSING_HEADER.evidence[0]}\n" + "filler\n" * 2500 + "last\n")
    wait_for(lambda: "last" in text_of(browser, "#L2504"))
    assert f"second {AS_TEXT}" in text_of(browser, "#L2")
    assert browser.execute_script("return [window.sameDocument, window.pwned]") == [True, None]
    left = "const [log] = arguments; return log.scrollHeight - log.scrollTop - log.clientHeight"
    assert browser.execute_script(left, browser.find_element(By.CLASS_NAME, "log")) < 40

    records.end(attempt, "failed", MISSING_HEADER)
    wait_for(
        lambda: (
            text_of(browser, "#to-error")
            and browser.execute_script("return document.readyState") == "complete"
        )
    )
    browser.find_element(By.ID, "to-error").click()
    assert browser.current_url.endswith("#L3")
    assert "frob.h" in text_of(browser, ".chosen")

    browser.get("about:blank")
    browser.get(f"{site}/build/{job}/#L2504")
    wait_for(lambda: "last" in text_of(browser, ":target"))


def top_of(browser, selector):
    return browser.execute_script(
        "return document.querySelector(arguments[0]).getBoundingClientRect().top", selector
    )


def test_end_follows_a_long_log_and_a_reader_further_up_keeps_their_place(browser, site, records):
    job = records.job("pkg")
    attempt = records.start(job)
    records.log(attempt, "line\n" * 2500)
    use_a_phone(browser)
    browser.get(f"{site}/build/{job}/?from=1")
    records.log(attempt, f"{MISSING_HEADER.evidence[0]}\n" + "line\n" * 1500)
    browser.find_element(By.LINK_TEXT, "End").click()
    wait_for(lambda: text_of(browser, "#L4001"))
    records.log(attempt, "newest\n")
    wait_for(lambda: text_of(browser, "#L4002"))
    assert 0 < top_of(browser, "#L4002") < 700

    browser.execute_script(
        "document.querySelector('.log').scrollTop = document.querySelector('#L3600').offsetTop"
    )
    place = top_of(browser, "#L3605")
    records.log(attempt, f"wheelfarm: | {MISSING_HEADER.evidence[0]}\n")
    records.end(attempt, "failed", MISSING_HEADER)
    wait_for(lambda: text_of(browser, "#to-error") and abs(top_of(browser, "#L3605") - place) < 2)

    browser.get(f"{site}/build/{job}/")
    assert 0 < top_of(browser, "#to-error") < 350
    browser.find_element(By.ID, "to-error").click()
    assert browser.current_url.endswith("#L2501")
    assert 0 < top_of(browser, ".chosen") < 650


def test_hostile_text_stays_text_and_every_page_fits_a_phone(browser, site, records):
    hostile = HOSTILE + "w" * 300
    diagnosis = Diagnosis(Reason.COMPILE_ERROR, hostile, hostile, (hostile,), hostile)
    report = BuildReport(
        State.FAILED,
        diagnosis=diagnosis,
        repairs=(hostile,),
        warnings=(hostile,),
        warning_codes=("import-fails",),
    )
    records.project("pkg", summary=hostile, status="archived", status_reason=hostile)
    records.release("pkg", "1.0", upstream_yank=hostile, sdist={"filename": hostile, "url": "javascript:1"})
    job, _ = records.build("pkg", diagnosis=diagnosis, log=hostile, report=report)
    records.job("pkg", state="skipped", note=hostile, target="trixie-armv7l")
    records.wheel("pkg")
    records.slave("pi-2", set_aside=hostile)
    records.start(records.job("busy"), stage=hostile)

    use_a_phone(browser)
    for path in (
        "/",
        "/project/pkg/",
        "/project/pkg/1.0/",
        f"/build/{job}/",
        "/farm/",
        "/search?q=pkg",
        f'/search?q=">{AS_TEXT}',
    ):
        browser.get(site + path)
        shown = browser.execute_script("return document.querySelector('main').textContent")
        assert path == "/" or AS_TEXT in shown, path
        assert "\x1b" not in shown
        assert browser.find_elements(By.CSS_SELECTOR, "main script, main img") == []
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360, path


def test_the_site_works_by_keyboard_without_javascript_and_in_the_dark(browser, site, records):
    records.wheel("numpy")
    backgrounds = set()
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.get(f"{site}/")
        backgrounds.add(browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color"))
    assert len(backgrounds) == 2

    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        browser.get(f"{site}/")
        to_search = Keys.TAB * 5
        to_poetry_on_next_target = Keys.TAB * 2 + Keys.RIGHT + Keys.TAB + Keys.RIGHT * 2
        ActionChains(browser).send_keys(to_search, "nmupy", to_poetry_on_next_target).perform()
        shown = [each.text for each in visible(browser, ".tabs .command")]
        assert shown == [f"poetry source add --priority=primary wheelfarm {site}/bookworm-armv7l/simple/"]
        browser.find_element(By.NAME, "q").send_keys(Keys.ENTER)
        wait_for(lambda: browser.find_elements(By.LINK_TEXT, "numpy"))
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_copy_works_over_plain_http(browser, site):
    browser.get(f"{site}/")
    assert browser.execute_script("return navigator.clipboard") is None
    [command] = visible(browser, ".tabs .command")
    button = command.find_element(By.TAG_NAME, "button")
    button.click()
    wait_for(lambda: button.text == "Copied")
    browser.execute_script("document.body.append(document.createElement('textarea'))")
    field = browser.find_element(By.TAG_NAME, "textarea")
    field.send_keys(Keys.CONTROL, "v")
    assert field.get_property("value") == command.find_element(By.TAG_NAME, "code").text
    assert f"index-url {site}/bookworm-x86_64/simple/" in field.get_property("value")


def test_the_chosen_system_and_installer_are_remembered(browser, site, records):
    records.wheel("pkg")
    browser.get(f"{site}/")
    choose(browser, "Poetry")
    choose(browser, "trixie-aarch64")
    [lines] = visible(browser, ".tabs .command code")
    assert lines.text == f"poetry source add --priority=primary wheelfarm {site}/trixie-aarch64/simple/"

    browser.get(f"{site}/search?q=pkg+1.0")
    assert visible(browser, ".command") == []
    assert "no wheel of pkg 1.0 for trixie-aarch64" in visible(browser, ".no-wheel")[0].text
    choose(browser, "bookworm-x86_64")
    assert visible(browser, ".command code")[0].text.endswith("poetry add pkg==1.0")

    choose(browser, "PDM")
    browser.back()
    pdm = f"pdm config pypi.url {site}/bookworm-x86_64/simple/"
    wait_for(lambda: visible(browser, ".tabs .command code")[0].text.startswith(pdm), timeout=10)


def test_the_farm_page_stays_live_while_it_is_used_and_says_when_it_cannot(browser, proxy, records):
    def shows(selector, words):
        # Coming back to the tab refreshes it at once, which spares the test the interval.
        browser.execute_script("document.dispatchEvent(new Event('visibilitychange'))")
        return words in text_of(browser, selector)

    records.build("bad", diagnosis=MISSING_HEADER)
    use_a_phone(browser)
    browser.get(f"{proxy.url}/farm/")
    first_time = text_of(browser, "#read-at")
    browser.find_element(By.CSS_SELECTOR, ".cause summary").click()
    visible(browser, ".cause button")[0].click()
    browser.execute_script("""
        document.querySelector("#slaves .scrolls").scrollLeft = 60;
        getSelection().selectAllChildren(document.querySelector(".cause summary code"));
    """)

    records.start(records.job("busy"))
    records.slave("pi-0", draining=True)
    for name in ("other", "another"):
        records.build(name, diagnosis=Diagnosis(Reason.TIMEOUT, "It took too long."))
    wait_for(lambda: "another" in text_of(browser, "#failures"))
    assert "busy 1.0" in text_of(browser, "#slaves")
    assert text_of(browser, "#read-at") != first_time
    kept = """return [
        document.querySelector("#slaves .scrolls").scrollLeft,
        [...document.querySelectorAll(".cause")].map((cause) => cause.open),
        getSelection().toString(),
        document.activeElement.tagName,
        document.querySelectorAll(".command button").length - document.querySelectorAll(".command").length,
    ]"""
    assert browser.execute_script(kept) == [60, [False, True], "frob.h", "BUTTON", 0]

    proxy.failure = 503
    wait_for(lambda: shows("#offline", "error 503. This page is out of date"))
    assert visible(browser, "#offline")
    proxy.failure = None
    records.job("later")
    wait_for(lambda: shows("#queue", "later"))
    assert not visible(browser, "#offline")


def test_a_live_log_is_in_view_says_when_it_is_offline_and_closes_on_cancel(browser, proxy, records):
    job = records.job("pkg")
    attempt = records.start(job, stage="compiling")
    records.log(attempt, "line\n" * 200)
    use_a_phone(browser)
    browser.get(f"{proxy.url}/build/{job}/")
    is_in_view = "const box = document.querySelector(arguments[0]).getBoundingClientRect();"
    is_in_view += "return box.top > 0 && box.bottom < innerHeight && scrollY === 0"
    assert browser.execute_script(is_in_view, "#L200")

    proxy.failure = 503
    wait_for(lambda: visible(browser, "#offline"))
    records.log(attempt, "meanwhile\n")
    proxy.failure = None
    wait_for(lambda: "meanwhile" in text_of(browser, "#L201"))
    assert not visible(browser, "#offline")

    records.end(attempt, "cancelled")
    wait_for(lambda: "cancelled this build" in text_of(browser, ".closing"))
    wait_for(lambda: browser.execute_script(is_in_view, ".closing"))


def test_the_keyboard_reaches_each_lines_link_and_leaves_the_log_in_one_step(browser, site, records):
    job, _ = records.build("pkg", log="one\ntwo\nthree\nfour\n")
    browser.get(f"{site}/build/{job}/")
    browser.execute_script("document.querySelector('a[href^=log]').focus()")
    press(browser, Keys.TAB, Keys.TAB, Keys.END, Keys.UP, Keys.UP, Keys.DOWN, Keys.ENTER)
    assert browser.current_url.endswith("#L3")
    assert "three" in text_of(browser, ".chosen")
    press(browser, Keys.TAB)
    assert browser.switch_to.active_element.text == "Index"


def test_a_browser_logs_in_with_a_token_and_is_told_when_it_is_revoked(browser, farm, records):
    token, job = new_token(farm), records.job("pkg")
    attempt = records.start(job)
    private = dataclasses.replace(farm, settings=dataclasses.replace(farm.settings, require_token=True))
    with serving(private) as web:
        browser.get(web.url.replace("127.0.0.1", f"__token__:{token}@{HOST}") + f"build/{job}/")
        records.log(attempt, "first\n")
        wait_for(lambda: "first" in text_of(browser, "#L1"))
        browser.find_element(By.CSS_SELECTOR, "#L1 a").click()
        assert "first" in text_of(browser, ".chosen")
        with farm.database.begin() as connection:
            revoke_token(connection, "device")
        wait_for(lambda: "out of date" in text_of(browser, "#offline"))
        browser.get("about:blank")
