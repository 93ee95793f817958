"""The pages in real Chromium, served by `wheelfarm web`."""

import pytest
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.support.browser import chromium
from tests.support.commands import wait_for
from tests.support.records import HOSTILE, MISSING_HEADER, Records
from tests.support.site import web_process
from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.states import Reason, State

AS_TEXT = "<script>window.pwned=1</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


@pytest.fixture
def records(farm):
    return Records(farm)


@pytest.fixture
def site(environment, browser):
    with web_process(environment) as web:
        browser.get_log("browser")
        yield web.url.rstrip("/")
        complaints = browser.get_log("browser")
        browser.get("about:blank")
    assert complaints == []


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


def test_hostile_text_stays_text_and_every_page_fits_a_phone(browser, site, records):
    hostile = HOSTILE + "w" * 300
    diagnosis = Diagnosis(Reason.COMPILE_ERROR, hostile, hostile, (hostile,), hostile)
    report = BuildReport(State.FAILED, diagnosis=diagnosis, repairs=(hostile,), warnings=(hostile,))
    records.project("pkg", summary=hostile, status="archived", status_reason=hostile)
    records.release("pkg", "1.0", upstream_yank=hostile, sdist={"filename": hostile, "url": "javascript:1"})
    job, _ = records.build("pkg", diagnosis=diagnosis, log=hostile, report=report)
    records.job("pkg", state="skipped", note=hostile, target="trixie-armv7l")
    records.wheel("pkg")
    records.slave("pi-2", set_aside=hostile)
    records.start(records.job("busy"), stage=hostile)

    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    for path in ("/", "/project/pkg/", f"/build/{job}/", "/farm/", "/search?q=pkg", f'/search?q=">{AS_TEXT}'):
        browser.get(site + path)
        shown = browser.execute_script("return document.querySelector('main').textContent")
        assert path == "/" or AS_TEXT in shown, path
        assert "\x1b" not in shown
        assert browser.find_elements(By.CSS_SELECTOR, "main script, main img") == []
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360, path
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_site_works_by_keyboard_without_javascript_and_in_the_dark(browser, site, records):
    records.wheel("numpy")
    backgrounds = set()
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.get(site)
        backgrounds.add(browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color"))
    assert len(backgrounds) == 2
    browser.find_element(By.CSS_SELECTOR, ".command button").click()
    wait_for(lambda: text_of(browser, ".command button") == "Copied")

    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        browser.get(site)
        to_search = Keys.TAB * 5
        to_poetry_on_next_target = Keys.TAB * 2 + Keys.RIGHT + Keys.TAB + Keys.RIGHT * 2
        ActionChains(browser).send_keys(to_search, "nmupy", to_poetry_on_next_target).perform()
        shown = [each.text for each in browser.find_elements(By.CLASS_NAME, "command") if each.is_displayed()]
        assert shown == [f"poetry source add --priority=primary wheelfarm {site}/bookworm-armv7l/simple/"]
        browser.find_element(By.NAME, "q").send_keys(Keys.ENTER)
        wait_for(lambda: browser.find_elements(By.LINK_TEXT, "numpy"))
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_the_farm_page_keeps_itself_current(browser, site, records):
    browser.get(f"{site}/farm/")
    records.start(records.job("busy"))
    wait_for(lambda: "busy 1.0" in text_of(browser, "main"))
