import nbformat
import pytest
from notebook_runner import run_all_cells, send_widget_message, start_jupyterlab
from playwright.sync_api import expect

from featurestore import read_labels, read_posts
from mmsa_utils import labeller

pytestmark = pytest.mark.browser
HTML_INJECTION = "<img src=x onerror='window.injected=1'><script>window.injected=1</script>"


class AnnotatorWindow:
    """One annotator's browser page, with a notebook that displays the widget."""

    def __init__(self, name, page, directory, get_url):
        self.name = name
        self.page = page
        self.label_path = directory / "labels" / f"{name}.csv"
        code = "from mmsa_utils import labeller\nlabeller('posts.csv', 'labels')"
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        cells = [nbformat.v4.new_code_cell(code)]
        notebook = nbformat.v4.new_notebook(cells=cells, metadata=metadata)
        nbformat.write(notebook, directory / f"{name}.ipynb")
        page.goto(get_url(f"{name}.ipynb").replace("lab/tree", f"lab/workspaces/{name}/tree"))
        self.widget = page.locator(".mmsa-labeller")
        self.start_session(saved_count=0)

    def start_session(self, saved_count):
        run_all_cells(self.page)
        self.wait_for_text("Who is labelling?")
        self.widget.locator(".prompt").click()
        self.page.keyboard.type(self.name)
        self.press_key("Enter", saved_count)

    def wait_for_text(self, text):
        expect(self.widget).to_contain_text(text, timeout=30_000)

    def press_key(self, key, saved_count):
        self.page.keyboard.press(key)
        self.wait_for_text(f"{saved_count} of 8 saved")

    def read_saved_labels(self):
        labels = read_labels(self.label_path)[["text_label", "image_label"]].to_numpy().ravel()
        return sorted(filter(None, labels))


def test_confirmed_labels_of_two_annotators_survive_a_kernel_restart(page, sample, tmp_path):
    posts = read_posts(sample).head(4)[["tweet_id", "text", "image_path"]]
    posts["text"] = HTML_INJECTION + posts["tweet_id"]
    posts.to_csv(tmp_path / "posts.csv", index=False)
    with start_jupyterlab(tmp_path) as get_url:
        ann = AnnotatorWindow("ann", page, tmp_path, get_url)
        bo = AnnotatorWindow("bo", page.context.browser.new_page(), tmp_path, get_url)
        expect(ann.widget.locator(".text")).to_contain_text(HTML_INJECTION)
        ann.press_key("1", saved_count=1)
        bo.widget.locator("button.positive").dblclick(delay=150)
        bo.wait_for_text("1 of 8 saved")
        ann.press_key("2", saved_count=2)
        view_count = int(bo.widget.get_attribute("data-view-count"))
        bo.page.keyboard.type("1u")  # The undo is sent before the label is confirmed.
        expect(bo.widget).to_have_attribute("data-view-count", str(view_count + 2))
        bo.press_key("2", saved_count=2)

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        page.keyboard.press("3")
        ann.wait_for_text("Not saving")
        ann.wait_for_text("run all cells from the top")
        ann.start_session(saved_count=2)
        ann.press_key("u", saved_count=1)
        ann.press_key("2", saved_count=2)
        ann.press_key("3", saved_count=3)
        ann.press_key("3", saved_count=4)
        assert ann.widget.locator("img").evaluate("image => image.naturalWidth") == 320
        assert page.evaluate("window.injected") is None
    assert ann.read_saved_labels() == ["negative", "neutral", "positive", "positive"]
    assert bo.read_saved_labels() == ["neutral", "positive"]


def test_sensitive_image_is_blurred_until_v_is_pressed(page, sample, tmp_path):
    posts = read_posts(sample).head(2).assign(sensitive="yes")
    widget = labeller(posts, tmp_path / "labels.csv", modalities="image", again=True)
    page.expose_function(
        "sendToKernel",
        lambda message: send_widget_message(widget, message["window"], message["action"]),
    )
    page.add_style_tag(content=str(widget._css))
    page.add_script_tag(
        content=str(widget._esm).replace("export default", "window.widget =")
        + """const handlers = {};
        const send = async (message) => handlers["msg:custom"](await sendToKernel(message));
        const model = { send, on: (name, handler) => (handlers[name] = handler) };
        widget.render({ el: document.body, model });"""
    )
    image = page.locator("img")
    expect(image).to_have_css("filter", "blur(32px)")
    page.locator(".prompt").click()
    page.keyboard.press("v")
    expect(image).to_have_css("filter", "none")
    page.keyboard.press("1")
    expect(image).to_have_css("filter", "blur(32px)")
