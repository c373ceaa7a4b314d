// A container that scrolls to the end as its content grows, unless the user has scrolled up.
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { createButton } from "../lib/ui.js";

export function createScroller(content, signal) {
  let isFollowing = true;
  let lastScrollTop = 0;
  let pinnedDistanceFromEnd = null;
  const jumpButton = createButton(t("Go to the end"), scrollToEnd, {
    icon: "down",
    iconOnly: true,
    kind: "jump",
    hidden: true,
  });
  const element = h("div.scroller", { onscroll, onclick }, content, jumpButton);

  function setFollowing(value) {
    isFollowing = value;
    jumpButton.hidden = value;
  }

  function onscroll() {
    const { scrollTop, scrollHeight, clientHeight } = element;
    if (scrollHeight - scrollTop - clientHeight < 24) setFollowing(true);
    else if (scrollTop < lastScrollTop) setFollowing(false);
    lastScrollTop = scrollTop;
  }

  function onclick({ target }) {
    if (target.closest("details:not([open]) > summary")) isFollowing = false; // keep the expanded element in view
  }

  function scrollToEnd() {
    setFollowing(true);
    element.scrollTop = element.scrollHeight;
  }

  const observer = new ResizeObserver(() => {
    if (pinnedDistanceFromEnd !== null) element.scrollTop = element.scrollHeight - pinnedDistanceFromEnd;
    else if (isFollowing) scrollToEnd();
    else onscroll();
  });
  observer.observe(content);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());

  async function preserveScrollPosition(changeContent) {
    pinnedDistanceFromEnd = element.scrollHeight - element.scrollTop;
    await changeContent();
    element.scrollTop = element.scrollHeight - pinnedDistanceFromEnd;
    pinnedDistanceFromEnd = null;
  }

  function revealElement(target) {
    setFollowing(!target);
    target?.classList.add("found");
    target?.scrollIntoView({ block: "center" });
  }

  return { element, scrollToEnd, preserveScrollPosition, revealElement };
}
