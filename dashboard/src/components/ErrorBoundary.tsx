import { Component, type ReactNode } from "react";
import { LoadError } from "./Feedback";

/** Confines a rendering error to `children`, so that navigation keeps working. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { error: unknown }> {
  state = { error: null };

  static getDerivedStateFromError(error: unknown) {
    return { error };
  }

  render() {
    if (!this.state.error) return this.props.children;
    return <LoadError error={this.state.error} onRetry={() => this.setState({ error: null })} />;
  }
}
