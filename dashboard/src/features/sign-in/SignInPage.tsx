import { useApi } from "@/api/queries";
import { signInNotice } from "@/app/session";
import { ActionButton } from "@/components/Buttons";
import { Notice } from "@/components/Feedback";
import { Field, Form, getText, SubmitButton } from "@/components/Form";
import { Page } from "@/components/Page";
import { loadOidc, signIn } from "./signIn";

export default function SignInPage() {
  const notice = signInNotice.useValue();
  const { data, error } = useApi("/sign-in.json");
  // The user may paste the whole sign-in link.
  const submitKey = (values: FormData) => signIn(getText(values, "key").replace(/^.*#key=/, ""));
  const hint = (
    <>
      Printed when turnlog first starts. For another, run <code>turnlog keys create</code>.
    </>
  );
  return (
    <Page name="sign-in" title="Sign in">
      {notice && <Notice tone="info">{notice}</Notice>}
      <div className="panel sign-in">
        <h1>Sign in</h1>
        <div>
          {error && <Notice tone="warn">{error.message}</Notice>}
          {data?.oidc && (
            <>
              <ActionButton
                className="primary"
                onAction={async () => (await loadOidc()).startSingleSignOn()}
              >
                Continue with single sign-on
              </ActionButton>
              <p className="or">or</p>
            </>
          )}
        </div>
        <Form className="stack" onSubmit={submitKey}>
          <Field
            label="Key"
            name="key"
            type="password"
            placeholder="tlk_…"
            hint={hint}
            required
            autoFocus
          />
          <SubmitButton>Sign in</SubmitButton>
        </Form>
      </div>
    </Page>
  );
}
