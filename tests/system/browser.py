"""Opens the pages of `tally report` in Chromium."""
import contextlib
import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

OFFLINE = ("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
           "--disable-background-networking", "--disable-component-update",
           "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND")


class Page:
    def __init__(self, driver, path):
        self.driver = driver
        driver.get(path.as_uri())
        self.check_quiet()

    def check_quiet(self):
        """No script has failed, and the page has asked for nothing beyond itself."""
        assert self.driver.get_log("browser") == []
        assert self.driver.execute_script("return performance.getEntriesByType('resource')") == []

    def find(self, selector, within=None):
        return (within or self.driver).find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector, within=None):
        return self.driver.execute_script(
            "return [...(arguments[1] ?? document).querySelectorAll(arguments[0])]"
            ".map(node => node.textContent)", selector, within)

    def section(self, title):
        found = [section for section, heading in zip(self.find("section"), self.texts("h2"))
                 if title in heading]
        assert found, self.texts("h2")
        return found[0]

    def table(self, title):
        """The other cells of each row, by its first."""
        rows = self.driver.execute_script(
            "return [...arguments[0].querySelectorAll('tbody tr')]"
            ".map(row => [...row.cells].map(cell => cell.textContent))", self.section(title))
        return {row[0]: row[1:-1] for row in rows}


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*OFFLINE, "--window-size=1200,900"):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver
