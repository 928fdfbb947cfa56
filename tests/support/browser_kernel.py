"""Drives the notebook that a page shows, and its kernel."""

RUN = """async (code) => {
  const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
  const { content } = await kernel.requestExecute({ code, store_history: false }).done;
  if (content.status !== "ok") throw Error(`${content.ename}: ${content.evalue}`);
}"""


def run(page, code):
    page.evaluate(RUN, code)


def command(page, name):
    """Runs a command of JupyterLab, and waits for it to end."""
    page.evaluate("async (name) => { await jupyterapp.commands.execute(name); }", name)


def wait_until_idle(page):
    status = "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus"
    page.wait_for_function(f"{status} === 'idle'", timeout=90_000)
