// Gives each command a button that copies it. Without JavaScript there is no button that does nothing.

async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    // The clipboard API is missing over plain HTTP, which is how most private farms are reached.
    getSelection().selectAllChildren(code);
    const isCopied = document.execCommand("copy");
    if (isCopied) getSelection().removeAllRanges();
    return isCopied;
  }
}

function addButtons() {
  for (const command of document.querySelectorAll(".command")) {
    if (command.querySelector("button")) continue;
    const button = Object.assign(document.createElement("button"), { textContent: "Copy", ariaLive: "polite" });
    button.addEventListener("click", async () => {
      button.textContent = (await copy(command.querySelector("code"))) ? "Copied" : "Selected";
      setTimeout(() => (button.textContent = "Copy"), 2000);
    });
    command.append(button);
  }
}

addButtons();
document.addEventListener("refreshed", addButtons);
