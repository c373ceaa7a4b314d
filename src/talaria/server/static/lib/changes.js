// One long poll notifies all subscribers of changed conversations, whichever process runs them.
import { api, listenWithReconnect } from "./api.js";
import { sleep } from "./dom.js";

const bus = new EventTarget();

/** `listener` receives {conversations, overflow}, and the id `deleted` if this page deleted a conversation. */
export const onChanges = (listener, signal) =>
  bus.addEventListener("changes", (event) => listener(event.detail), { signal });

export function publishChanges(changes) {
  bus.dispatchEvent(new CustomEvent("changes", { detail: { conversations: [], ...changes } }));
}

/** Calls `refresh` when a conversation that satisfies `isRelevant` changes. Calls never overlap. */
export function refreshOnChanges(refresh, signal, isRelevant = () => true) {
  let queue = Promise.resolve();
  let isQueued = false;
  const runRefresh = () => {
    isQueued = false;
    return signal.aborted || refresh().catch(() => {}); // the sidebar already reports a lost connection
  };
  onChanges(({ conversations, overflow }) => {
    if (isQueued || !(overflow || conversations.some(isRelevant))) return;
    isQueued = true;
    queue = queue.then(runRefresh).then(() => sleep(500));
  }, signal);
}

export function watchChanges() {
  let cursor;
  const pollChanges = async (signal) => {
    if (cursor === undefined) {
      cursor = (await api.get("/conversations", { limit: 1 }, signal)).cursor;
      document.body.classList.remove("offline");
      publishChanges({ overflow: true });
    }
    const changes = await api.get("/changes", { after: cursor, wait: 25 }, signal);
    cursor = changes.cursor;
    if (changes.conversations.length || changes.overflow) publishChanges(changes);
    await sleep(250);
  };
  listenWithReconnect(pollChanges, new AbortController().signal, () => {
    cursor = undefined;
    document.body.classList.add("offline");
  });
}
