import {
  CopilotChat,
  CopilotKitProvider,
  HttpAgent,
  useAgent,
  useFrontendTool,
  useInterrupt,
  useRenderTool,
} from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { createRoot } from "react-dom/client";
import "./style.css";

class StoredAgent extends HttpAgent {
  /** CopilotKit calls this as it opens a thread, and the server answers with what it has stored. */
  connect(input) {
    return new HttpAgent({ url: `${this.url}/connect`, headers: this.headers }).run(input);
  }
}

const url = document.querySelector("meta[name=agent]").content;
const agents = { default: new StoredAgent({ url }) };
const threadId = (sessionStorage.thread ??= crypto.randomUUID());

/** The agent's tools change `state.basket`, and so does the user. */
function Basket() {
  const { agent } = useAgent();
  const basket = agent.state.basket ?? [];
  const remove = (place) => agent.setState({ ...agent.state, basket: basket.toSpliced(place, 1) });
  return (
    <aside>
      <h1>Basket</h1>
      <ul>
        {basket.map((item, place) => (
          <li key={place}>
            <span>{item}</span>
            <button onClick={() => remove(place)} disabled={agent.isRunning}>
              Remove
            </button>
          </li>
        ))}
      </ul>
    </aside>
  );
}

function Chat() {
  useFrontendTool({
    name: "get_time_zone",
    description: "The customer's time zone, for the time of delivery.",
    handler: async () => Intl.DateTimeFormat().resolvedOptions().timeZone,
  });
  useRenderTool({
    name: "*",
    render: ({ name, result }) => <p className="card">{result ? `${name}: ${result}` : name}</p>,
  });
  useInterrupt({
    render: ({ interrupts, resolve }) =>
      interrupts.map(({ id, message }) => (
        <p className="card" key={id}>
          {message}
          <button onClick={() => resolve({ approved: true }, id)}>Approve</button>
          <button onClick={() => resolve({ approved: false }, id)}>Deny</button>
        </p>
      )),
  });
  return (
    <main>
      <CopilotChat threadId={threadId} />
    </main>
  );
}

createRoot(document.getElementById("app")).render(
  <CopilotKitProvider agents__unsafe_dev_only={agents} enableInspector={false}>
    <Basket />
    <Chat />
  </CopilotKitProvider>,
);
