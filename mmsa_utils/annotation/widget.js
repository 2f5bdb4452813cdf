// The browser side of the labeling widget. It sends actions to widget.py, which replies with views.
const ACTION_BY_KEY = { 1: "negative", 2: "neutral", 3: "positive", s: "skip", u: "undo" };
const UNBLUR_KEY = "v";
const REPLY_TIMEOUT_MS = 3000;

function appendElement(parent, tag, className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className }));
}

function createElements(parent) {
  const root = appendElement(parent, "div", "mmsa-labeller");
  root.tabIndex = 0;
  // JupyterLab otherwise handles the keys 1, 2 and 3 as its shortcuts for headings.
  root.dataset.lmSuppressShortcuts = "true";
  const prompt = appendElement(root, "div", "prompt");
  const nameInput = appendElement(root, "input", "name");
  nameInput.dir = "auto";
  nameInput.ariaLabel = "Your name";
  const post = appendElement(root, "div", "post");
  const text = appendElement(post, "p", "text");
  text.dir = "auto";
  const image = appendElement(post, "img", "image");
  image.alt = "The image to label";
  const warning = appendElement(post, "p", "warning");
  const buttons = appendElement(root, "div", "buttons");
  const status = appendElement(root, "div", "status");
  return { root, prompt, nameInput, post, text, image, warning, buttons, status };
}

function isNamePrompt(root) {
  return root.classList.contains("name-prompt");
}

function renderView({ root, prompt, post, text, image, warning, status }, view) {
  root.classList.remove("unresponsive");
  if (isNamePrompt(root) && !view.ask_name) root.focus();
  root.classList.toggle("name-prompt", Boolean(view.ask_name));
  prompt.textContent = view.prompt + (view.suggestion ? ` Suggested: ${view.suggestion}.` : "");
  text.textContent = view.text ?? "";
  text.hidden = !view.text;
  image.hidden = !view.image;
  // The previous image is removed first, or it would be unblurred until the next one has loaded.
  image.removeAttribute("src");
  post.classList.toggle("blurred", Boolean(view.warning));
  warning.textContent = view.warning ?? "";
  if (view.image) image.src = view.image;
  status.textContent = view.status;
  root.dataset.viewCount = Number(root.dataset.viewCount ?? 0) + 1;
}

function renderTimeout({ root, status }) {
  root.classList.add("unresponsive");
  status.textContent =
    "Not saving. If the kernel is busy, wait. If it was restarted, run all cells from the top";
}

function bindEvents({ root, nameInput, post, buttons }, sendAction) {
  for (const [key, action] of Object.entries(ACTION_BY_KEY)) {
    const button = appendElement(buttons, "button", action);
    appendElement(button, "kbd").textContent = key;
    button.append(action);
    button.onclick = (event) => {
      const isRepeatedClick = event.detail > 1;
      if (!isRepeatedClick) sendAction(action);
    };
  }
  const unblurImage = () => post.classList.remove("blurred");
  post.onclick = unblurImage;
  root.addEventListener("click", () => (isNamePrompt(root) ? nameInput : root).focus());
  root.addEventListener("keydown", (event) => {
    if (isNamePrompt(root)) {
      event.stopPropagation();
      if (event.key === "Enter" && !event.isComposing) sendAction("show", nameInput.value);
      return;
    }
    const key = event.key.toLowerCase();
    const action = ACTION_BY_KEY[key];
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (hasModifier || !(action || key === UNBLUR_KEY)) return;
    event.preventDefault();
    event.stopPropagation();
    if (key === UNBLUR_KEY) unblurImage();
    else if (!event.repeat) sendAction(action);
  });
}

function render({ model, el }) {
  const elements = createElements(el);
  const windowId = Math.random().toString(36).slice(2);
  const handleTimeout = () => renderTimeout(elements);
  let pendingReplyCount = 0;
  let timeoutId;

  function sendAction(action, annotator) {
    // While a reply is pending, a label would apply to a post that is not yet displayed.
    // An undo does not depend on the display, so it is never dropped.
    if (action !== "undo" && pendingReplyCount) return;
    pendingReplyCount += 1;
    timeoutId ??= setTimeout(handleTimeout, REPLY_TIMEOUT_MS);
    model.send({ window: windowId, action, annotator });
  }

  function handleReply(view) {
    if (view.window !== windowId) return;
    pendingReplyCount -= 1;
    clearTimeout(timeoutId);
    timeoutId = pendingReplyCount ? setTimeout(handleTimeout, REPLY_TIMEOUT_MS) : undefined;
    renderView(elements, view);
  }

  bindEvents(elements, sendAction);
  model.on("msg:custom", handleReply);
  model.on("comm_live_update", handleTimeout);
  sendAction("show");
}

export default { render };
