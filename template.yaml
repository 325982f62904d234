AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: turnlog. Why your AI agent answered as it did, turn by turn.

Parameters:
  RetentionDays:
    Type: Number
    Default: 30
    MinValue: 1
    MaxValue: 3650
    Description: Whole days for which a turn is kept. A change applies to turns recorded after it.
  BackupDays:
    Type: Number
    Default: 7
    MinValue: 1
    MaxValue: 35
    Description: How far back the table can be restored. A deleted turn stays in the backup this long.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365]
    Description: Days for which the functions' logs are kept.
  AlarmEmail:
    Type: String
    Default: ""
    Description: Who is told of alarms. Leave empty to subscribe to the alarm topic yourself.
  SignIn:
    Type: String
    Default: cognito
    AllowedValues: [cognito, own-issuer, keys-only]
    Description: How people sign in to the dashboard. Keys always work.
  OidcIssuer:
    Type: String
    Default: ""
    Description: With SignIn=own-issuer, its address. Its tokens need the claims custom:tenant and custom:role.
  OidcClientId:
    Type: String
    Default: ""
    Description: With SignIn=own-issuer, the id of a public client that uses PKCE.
  CustomDomainUrl:
    Type: String
    Default: ""
    AllowedPattern: "(https://.+/)?"
    Description: If you map a domain of your own to the API, the dashboard's address there, ending in a slash.
  LlmModel:
    Type: String
    Default: ""
    Description: The model for explanations and LLM evaluators, such as a Bedrock inference profile's id or ARN. Empty means rules only.
  LlmBaseUrl:
    Type: String
    Default: ""
    Description: An OpenAI-compatible endpoint that serves LlmModel. Empty means Bedrock.
  LlmApiKeySecretArn:
    Type: String
    Default: ""
    Description: If that endpoint needs a key, the whole ARN of a Secrets Manager secret that holds it as plain text.
  LlmDailyExplanations:
    Type: Number
    Default: 200
    MinValue: 0
    Description: How many explanations a tenant may ask the model for in a day.
  AllowedPrivateHosts:
    Type: String
    Default: ""
    Description: Comma-separated hosts that webhooks and destinations may use although they are not public.
  PushQuietSeconds:
    Type: Number
    Default: 60
    MinValue: 0
    Description: How long a turn must be quiet before a scheduled push sends it.
  LambdaConcurrency:
    Type: String
    Default: "10"
    AllowedValues: ["10", "100", "1000", "10000"]
    Description: How many Lambda functions this account may run at once, rounded down. A new account may have only 10.
  ConversationShards:
    Type: Number
    Default: 8
    MinValue: 8
    MaxValue: 128
    Description: How many partitions list each agent's conversations. Allow one for each 250 turns a second of your busiest agent.
  RequestsPerSecond:
    Type: Number
    Default: 500
    MinValue: 1
    Description: The rate, and the burst, past which the gateway answers 503 on a route.
  AuthorizerCacheSeconds:
    Type: Number
    Default: 60
    MinValue: 0
    MaxValue: 60
    Description: How long the gateway remembers a credential, and so how long a revoked key still works.

Rules:
  OwnIssuerIsNamed:
    RuleCondition: !Equals [!Ref SignIn, own-issuer]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref OidcIssuer, ""]], !Not [!Equals [!Ref OidcClientId, ""]]]
        AssertDescription: SignIn=own-issuer needs OidcIssuer and OidcClientId.

Mappings:
  Workers: # for each LambdaConcurrency, how many functions a queue may take; AWS allows no fewer than 2
    "10": {Push: 2, Housekeeping: 2, Index: 2, Replay: 2}
    "100": {Push: 20, Housekeeping: 5, Index: 5, Replay: 5}
    "1000": {Push: 200, Housekeeping: 20, Index: 20, Replay: 20}
    "10000": {Push: 1000, Housekeeping: 200, Index: 100, Replay: 100}

Conditions:
  UsesCognito: !Equals [!Ref SignIn, cognito]
  UsesOwnIssuer: !Equals [!Ref SignIn, own-issuer]
  UsesBedrock: !And [!Not [!Equals [!Ref LlmModel, ""]], !Equals [!Ref LlmBaseUrl, ""]]
  HasLlmModel: !Not [!Equals [!Ref LlmModel, ""]]
  HasLlmApiKey: !Not [!Equals [!Ref LlmApiKeySecretArn, ""]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasCustomDomain: !Not [!Equals [!Ref CustomDomainUrl, ""]]

Globals:
  Function:
    Runtime: python3.14
    Architectures: [arm64]
    Handler: app.handler
    MemorySize: 1024
    Timeout: 29
    Layers: [!Ref CoreLayer]
    LoggingConfig:
      LogGroup: !Ref Logs
    Environment:
      Variables:
        POWERTOOLS_SERVICE_NAME: !Ref AWS::StackName
        TURNLOG_AWS_ENDPOINT: "" # for `sam local`, which sets only variables that are declared
        TURNLOG_TABLE: !Ref Table
        TURNLOG_BUCKET: !Ref Bucket
        TURNLOG_ENCRYPTION_SECRET: !GetAtt EncryptionSecret.Id
        TURNLOG_FINGERPRINT_SECRET: !GetAtt FingerprintSecret.Id
        TURNLOG_PUSH_QUEUE: !Ref PushQueue
        TURNLOG_REPLAY_QUEUE: !Ref ReplayQueue
        TURNLOG_HOUSEKEEPING_QUEUE: !Ref HousekeepingQueue
        TURNLOG_INDEX_QUEUE: !Ref IndexQueue
        TURNLOG_RETENTION_DAYS: !Ref RetentionDays
        TURNLOG_ALLOWED_PRIVATE_HOSTS: !Ref AllowedPrivateHosts
        TURNLOG_PUSH_QUIET_SECONDS: !Ref PushQuietSeconds
        TURNLOG_LAMBDA_CONCURRENCY: !Ref LambdaConcurrency
        TURNLOG_CONVERSATION_SHARDS: !Ref ConversationShards
        TURNLOG_LLM_MODEL: !Ref LlmModel
        TURNLOG_LLM_BASE_URL: !Ref LlmBaseUrl
        TURNLOG_LLM_DAILY_EXPLANATIONS: !Ref LlmDailyExplanations
        TURNLOG_OIDC_ISSUER:
          !If [UsesCognito, !GetAtt UserPool.ProviderURL, !If [UsesOwnIssuer, !Ref OidcIssuer, ""]]
        TURNLOG_OIDC_CLIENT_ID: !If [UsesOwnIssuer, !Ref OidcClientId, ""]

Resources:
  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      ContentUri: layers/core
      CompatibleRuntimes: [python3.14]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  AnalyticsLayer: # DuckDB and time zones, for the functions that open the analytics index
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      ContentUri: layers/core # for its Makefile
      CompatibleRuntimes: [python3.14]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  TrainingLayer: # NumPy, for the function that trains learned evaluators
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      ContentUri: layers/core # for its Makefile
      CompatibleRuntimes: [python3.14]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  # Data. All of it outlives the stack.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: ipk, AttributeType: S}
        - {AttributeName: isk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: by_index
          KeySchema:
            - {AttributeName: ipk, KeyType: HASH}
            - {AttributeName: isk, KeyType: RANGE}
          Projection: {ProjectionType: ALL}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      StreamSpecification: {StreamViewType: KEYS_ONLY}
      SSESpecification: {SSEEnabled: true}
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
        RecoveryPeriodInDays: !Ref BackupDays

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # No rule ends archive/, which is meant to outlive the window. Housekeeping removes each
      # object of blobs/ when its item expires, and compaction does so for index/.
      LifecycleConfiguration:
        Rules:
          - {Id: downloads, Status: Enabled, Prefix: downloads/, ExpirationInDays: 1}
          - {Id: parts, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}
      # The dashboard fetches downloads. What guards one is its signed link, not the origin.
      CorsConfiguration:
        CorsRules:
          - AllowedMethods: [GET]
            AllowedOrigins: ["*"]
            AllowedHeaders: ["*"]
            ExposedHeaders: [Content-Disposition]

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  EncryptionSecret:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Encrypts tenants' webhook secrets and destination headers. Do not rotate it.
      GenerateSecretString: {PasswordLength: 64, ExcludePunctuation: true}

  FingerprintSecret:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Keys the hashes of secrets that mask_at_ingest removed. Do not rotate it.
      GenerateSecretString: {PasswordLength: 64, ExcludePunctuation: true}

  # Privileges that several functions share. API keys' hashes are in the partitions `#key#...`.

  ReadRecords:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:Query]
            Resource: [!GetAtt Table.Arn, !Sub "${Table.Arn}/index/by_index"]
          - Effect: Deny
            Action: [dynamodb:BatchGetItem, dynamodb:Query]
            Resource: !GetAtt Table.Arn
            Condition: {ForAnyValue:StringLike: {dynamodb:LeadingKeys: ["#key#*"]}}
          - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/blobs/*"}
          - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !GetAtt FingerprintSecret.Id}
          # Without this, S3 reports a missing object as AccessDenied.
          - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt Bucket.Arn}

  WriteRecords:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:BatchWriteItem]
            Resource: !GetAtt Table.Arn
          - Effect: Deny
            Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:BatchWriteItem]
            Resource: !GetAtt Table.Arn
            Condition: {ForAnyValue:StringLike: {dynamodb:LeadingKeys: ["#key#*"]}}
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload]
            Resource: !Sub ${Bucket.Arn}/blobs/*

  EraseFiles:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:DeleteObject
            Resource: [!Sub "${Bucket.Arn}/blobs/*", !Sub "${Bucket.Arn}/downloads/*"]
          - Effect: Allow # an archived fork is read to learn its source
            Action: [s3:GetObject, s3:DeleteObject]
            Resource: !Sub ${Bucket.Arn}/archive/*

  OfferDownloads:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload, s3:GetObject]
            Resource: !Sub ${Bucket.Arn}/downloads/*

  WriteArchive:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload, s3:DeleteObject]
            Resource: !Sub ${Bucket.Arn}/archive/*

  # Whoever reads the analytics index may find a file damaged, drop it and start a rebuild.
  UseIndex:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetObject, s3:DeleteObject]
            Resource: !Sub ${Bucket.Arn}/index/*
          - Effect: Allow
            Action: dynamodb:PutItem
            Resource: !GetAtt Table.Arn
            Condition: {ForAllValues:StringLike: {dynamodb:LeadingKeys: ["*#index#*", "*#job#*"]}}
          - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/blobs/index/*"}
          - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt IndexQueue.Arn}

  WriteIndex:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload]
            Resource: !Sub ${Bucket.Arn}/index/*
          - Effect: Allow # the findings about answers
            Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:BatchWriteItem]
            Resource: !GetAtt Table.Arn
            Condition: {ForAllValues:StringLike: {dynamodb:LeadingKeys: ["*#checks#*"]}}
          - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/blobs/checks/*"}
          - Effect: Allow # each agent's tool inventory
            Action: dynamodb:PutItem
            Resource: !GetAtt Table.Arn
            Condition: {ForAllValues:StringLike: {dynamodb:LeadingKeys: ["*#tools#*"]}}
          - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/blobs/tools/*"}

  WriteAuditBlobs: # for functions that write audit entries but lack WriteRecords
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/blobs/audit/*"}

  UseEncryptionKey:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !GetAtt EncryptionSecret.Id}

  # The API. A test holds its routes equal to those of turnlog.api.access.

  Api:
    Type: AWS::Serverless::Api
    Properties:
      Name: !Ref AWS::StackName
      StageName: Prod
      OpenApiVersion: "3.0.1" # without it SAM adds a second stage, with no throttling
      EndpointConfiguration: {Type: REGIONAL}
      BinaryMediaTypes: ["*~1*"]
      MethodSettings:
        - ResourcePath: /*
          HttpMethod: "*"
          ThrottlingRateLimit: !Ref RequestsPerSecond
          ThrottlingBurstLimit: !Ref RequestsPerSecond
        - ResourcePath: /~1v1~1traces
          HttpMethod: POST
          MetricsEnabled: true # the only record of a batch that the gateway refuses by itself
          ThrottlingRateLimit: !Ref RequestsPerSecond
          ThrottlingBurstLimit: !Ref RequestsPerSecond
      # Cognito's client needs the API's address, and the API needs the functions, so the client's
      # id cannot be in their environment. The stage is made last.
      Variables:
        TURNLOG_OIDC_CLIENT_ID: !If [UsesCognito, !Ref UserPoolClient, !Ref "AWS::NoValue"]
      Auth:
        DefaultAuthorizer: Bearer
        Authorizers:
          Bearer:
            FunctionArn: !GetAtt AuthorizerFunction.Arn
            FunctionPayloadType: REQUEST
            Identity:
              Headers: [Authorization]
              Context: [httpMethod, resourcePath] # or one route's verdict is reused on another
              ReauthorizeEvery: !Ref AuthorizerCacheSeconds
      # OTLP senders drop a batch on a 500 and send it again on a 503. A throttled function is a 500.
      # Refresh makes a browser retry a page, and the dashboard retry any other request.
      GatewayResponses:
        UNAUTHORIZED:
          StatusCode: "401"
          ResponseParameters:
            Headers: {Content-Type: "'application/problem+json'", WWW-Authenticate: "'Bearer'"}
          ResponseTemplates:
            application/json: >-
              {"type":"about:blank","title":"Unauthorized","status":401,
              "detail":"The key or token is missing, unknown, revoked or expired."}
        ACCESS_DENIED:
          StatusCode: "403"
          ResponseParameters:
            Headers: {Content-Type: "'application/problem+json'"}
          ResponseTemplates:
            application/json: >-
              {"type":"about:blank","title":"Forbidden","status":403,
              "detail":"This credential's role may not use this route."}
        MISSING_AUTHENTICATION_TOKEN: # the gateway's name for a route that does not exist
          StatusCode: "404"
          ResponseParameters:
            Headers: {Content-Type: "'application/problem+json'"}
          ResponseTemplates:
            application/json: >-
              {"type":"about:blank","title":"Not Found","status":404,"detail":"No such route."}
        THROTTLED:
          StatusCode: "503"
          ResponseParameters:
            Headers: {Content-Type: "'application/problem+json'", Retry-After: "'1'", Refresh: "'2'"}
          ResponseTemplates:
            application/json: >-
              {"type":"about:blank","title":"Service Unavailable","status":503,
              "detail":"The gateway is throttling this route. Try again."}
        DEFAULT_4XX:
          ResponseParameters:
            Headers: {Content-Type: "'application/problem+json'"}
          ResponseTemplates:
            application/json: >-
              {"type":"about:blank","title":"Refused by the gateway",
              "detail":$context.error.messageString}
        DEFAULT_5XX:
          StatusCode: "503"
          ResponseParameters:
            Headers: {Content-Type: "'application/problem+json'", Retry-After: "'1'", Refresh: "'2'"}
          ResponseTemplates:
            application/json: >-
              {"type":"about:blank","title":"Service Unavailable","status":503,
              "detail":"The gateway got no answer ($context.error.responseType). Try again."}

  AuthorizerFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/authorizer
      Timeout: 10
      Policies:
        - Statement:
            - Effect: Allow
              Action: dynamodb:BatchGetItem
              Resource: !GetAtt Table.Arn
              Condition: {ForAllValues:StringLike: {dynamodb:LeadingKeys: ["#key#*"]}}

  IngestFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/ingest
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        - !Ref OfferDownloads
        - SQSSendMessagePolicy: {QueueName: !GetAtt HousekeepingQueue.QueueName}
      Events:
        Traces:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /v1/traces}
        Logs:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /v1/logs}
        Metrics:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /v1/metrics}
        LangfuseTraces:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /api/public/otel/v1/traces}
        LangfuseProjects:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /api/public/projects}
        LangfuseScores:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /api/public/scores}
        LangfuseEvents:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /api/public/ingestion}
        LangfuseMedia:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /api/public/media}
        LangfuseMediaUpload: # its URL is signed
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PUT, Path: "/api/public/media/{id}", Auth: {Authorizer: NONE}}
        LangfuseMediaReport:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PATCH, Path: "/api/public/media/{id}"}
        Scores:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/scores"}
        ScoreBatch:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/scores"}
        Turns:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/conversations/{conversationId}/turns"}

  ListFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/list
      Policies: [!Ref ReadRecords, !Ref OfferDownloads]
      Events:
        DebugLog:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log"}
        Arrivals:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /arrivals}
        Findings:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/findings"}
        Overview:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/overview"}

  QueryFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/query
      Layers: [!Ref AnalyticsLayer]
      MemorySize: 3008 # for CPU and network; a new account may not be allowed more
      EphemeralStorage: {Size: 10240} # it keeps copies of the index's files
      Policies:
        - !Ref ReadRecords
        - !Ref OfferDownloads
        - !Ref UseIndex
        - !Ref WriteAuditBlobs
        - Statement: # a rebuild is audited in the transaction that starts it
            - Effect: Allow
              Action: dynamodb:PutItem
              Resource: !GetAtt Table.Arn
              Condition:
                ForAllValues:StringLike:
                  dynamodb:LeadingKeys: ["*#audit#", "*#index#*", "*#job#*"]
      Events:
        Search:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/turns"}
        ScoreNames:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/scores"}
        Stats:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/stats"}
        Find:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /find}
        Problems:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/problems"}
        Problem:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/problems/{id}"}
        UpdateProblem:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PATCH, Path: "/agents/{agentId}/problems/{id}"}
        RebuildIndex:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/index/rebuild"}

  TurnFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/turn
      Policies: [!Ref ReadRecords, !Ref OfferDownloads]
      Events:
        Turn:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}"}
        StepSearch:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/steps"}
        Step:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/steps/{stepId}"}
        Sources:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/sources"}
        Redactions:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/redactions"}

  WatchFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/watch
      MemorySize: 512 # it mostly waits, and is billed by the size
      Policies: [!Ref ReadRecords, !Ref OfferDownloads]
      Events:
        Stream:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/stream"}
        Revision:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/revision"}

  ExportFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/export
      Layers: [!Ref AnalyticsLayer]
      EphemeralStorage: {Size: 10240} # for the index's files, and a table made of them
      MemorySize: 1769 # a whole CPU
      Timeout: 900 # for when it invokes itself to finish a long export
      # The age is how long that invocation may wait while the account is throttled.
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 300}
      Policies:
        - !Ref ReadRecords
        - !Ref OfferDownloads
        - !Ref UseIndex
        - !Ref WriteAuditBlobs
        - Statement:
            - Effect: Allow
              Action: dynamodb:PutItem
              Resource: !GetAtt Table.Arn
              Condition: {ForAllValues:StringLike: {dynamodb:LeadingKeys: ["*#audit#"]}}
            - {Effect: Allow, Action: s3:DeleteObject, Resource: !Sub "${Bucket.Arn}/downloads/*"}
      Events:
        Transcript:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/export"}
        Trace:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/conversations/{conversationId}/execution-trace/export"}
        Table:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/turns/export"}
        Cases:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/turns/cases"}
        ReplayedCases:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/replays/{id}/cases"}

  ExportInvokesItself:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: invoke-itself
      Roles: [!Ref ExportFunctionRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt ExportFunction.Arn}

  PushFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/push
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        - !Ref WriteArchive
        - !Ref UseEncryptionKey
        - SQSSendMessagePolicy: {QueueName: !GetAtt PushQueue.QueueName}
      Events:
        Push:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/conversations/{conversationId}/execution-trace/push"}
        Deliveries:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /deliveries}
        Delivery:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/deliveries/{id}"}
        RetryDelivery:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/deliveries/{id}/retry"}
        Destinations:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /destinations}
        PutDestination:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PUT, Path: "/destinations/{name}"}
        DeleteDestination:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: DELETE, Path: "/destinations/{name}"}
        TestDestination:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/destinations/{name}/test"}
        Alerts:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /alerts}
        PutAlert:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PUT, Path: "/alerts/{name}"}
        DeleteAlert:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: DELETE, Path: "/alerts/{name}"}
        TestAlert:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/alerts/{name}/test"}

  WorkbenchFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/workbench
      Environment:
        Variables:
          TURNLOG_EXPLAIN_MACHINE: !Ref ExplainMachine
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        - !Ref EraseFiles
        - !Ref OfferDownloads
        - !Ref UseEncryptionKey
        - SQSSendMessagePolicy: {QueueName: !GetAtt HousekeepingQueue.QueueName}
        - StepFunctionsExecutionPolicy: {StateMachineName: !GetAtt ExplainMachine.Name}
      Events:
        Agents:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /agents}
        Conversations:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/conversations"}
        Conversation:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}"}
        DeleteConversation:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: DELETE, Path: "/agents/conversations/{conversationId}"}
        Transcript:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/transcript"}
        Settings:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/settings"}
        PatchSettings:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PATCH, Path: "/agents/{agentId}/settings"}
        Usage:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/usage-callback"}
        UnmatchedUsage:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/unmatched-usage"}
        AskApproval:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/conversations/{conversationId}/approvals"}
        GuardedCall:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/guarded-calls"}
        Tools:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/tools"}
        Approvals:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /approvals}
        Approval:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/approvals/{id}"}
        Withdraw:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/approvals/{id}/withdraw"}
        Decision:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/approvals/{id}/decision"}
        Backfill:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /backfill}
        Fork:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/conversations/{conversationId}/fork"}
        UnguardedTools:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/unguarded-tools"}
        AskAgain:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/conversations/{conversationId}/messages"}
        Explain:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/explanation"}
        Explanation:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/explanation"}

  ReplayFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/replay
      Layers: [!Ref AnalyticsLayer] # a filter picks its turns in the index
      MemorySize: 1769 # a whole CPU
      EphemeralStorage: {Size: 10240}
      Environment:
        Variables:
          TURNLOG_EXPLAIN_MACHINE: !Ref ExplainMachine # for an LLM evaluator's trial
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        - !Ref OfferDownloads
        - !Ref UseIndex
        - SQSSendMessagePolicy: {QueueName: !GetAtt ReplayQueue.QueueName}
        - StepFunctionsExecutionPolicy: {StateMachineName: !GetAtt ExplainMachine.Name}
      Events:
        Estimate:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/replays/estimate"}
        Start:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/replays"}
        Replays:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/replays"}
        Replay:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/replays/{id}"}
        Cancel:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/replays/{id}/cancel"}
        Evaluators:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/evaluators"}
        Evaluator:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/evaluators/{name}"}
        PutEvaluator:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PUT, Path: "/agents/{agentId}/evaluators/{name}"}
        DeleteEvaluator:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: DELETE, Path: "/agents/{agentId}/evaluators/{name}"}
        RunEvaluator:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/evaluators/{name}/runs"}
        Disagreements:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/evaluators/{name}/disagreements"}
        ReviewQueue:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/evaluators/{name}/review-queue"}
        EstimateEvaluator:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/evaluator-estimate"}
        StartTrial:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: "/agents/{agentId}/evaluator-trials"}
        Trial:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/evaluator-trials/{id}"}
        Templates:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/evaluator-templates"}
        Evaluations:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/conversations/{conversationId}/debug-log/{turnId}/evaluations"}

  AdminFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/admin
      Policies:
        - !Ref ReadRecords
        - !Ref WriteAuditBlobs
        - Statement: # the one function that can make a key
            - Effect: Allow
              Action: [dynamodb:PutItem, dynamodb:DeleteItem]
              Resource: !GetAtt Table.Arn
              Condition:
                ForAllValues:StringLike:
                  dynamodb:LeadingKeys: ["#key#*", "*#keys#", "*#audit#", "*#policy#", "*#job#all"]
            - Effect: Allow # the cached copies of large guardrail rules
              Action: s3:PutObject
              Resource: !Sub ${Bucket.Arn}/blobs/copy/*
      Events:
        Me:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /me}
        Keys:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /keys}
        CreateKey:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /keys}
        RevokeKey:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: DELETE, Path: "/keys/{id}"}
        Audit:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /audit}
        Guardrails:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /guardrails}
        PutGuardrails:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PUT, Path: /guardrails}
        PatchGuardrails:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: PATCH, Path: /guardrails}
        PreviewGuardrails:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /guardrails/preview}

  SiteFunction: # anyone can invoke it, so it can reach no data
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/site
      Events:
        Health:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /healthz, Auth: {Authorizer: NONE}}
        OpenApi:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /openapi.json, Auth: {Authorizer: NONE}}
        LangfuseTraceLink:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/project/{id}/traces/{turnId}", Auth: {Authorizer: NONE}}
        SignIn:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /sign-in.json, Auth: {Authorizer: NONE}}
        Static:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/static/{entry}", Auth: {Authorizer: NONE}}
        Home:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /, Auth: {Authorizer: NONE}}
        Agent:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}", Auth: {Authorizer: NONE}}
        Overview:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/overview", Auth: {Authorizer: NONE}}
        Problem:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/overview/problems/{id}", Auth: {Authorizer: NONE}}
        Search:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/search", Auth: {Authorizer: NONE}}
        Replays:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/replay", Auth: {Authorizer: NONE}}
        Replay:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/replay/{id}", Auth: {Authorizer: NONE}}
        Evaluators:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/evals", Auth: {Authorizer: NONE}}
        Evaluator:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/evals/{id}", Auth: {Authorizer: NONE}}
        Configure:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/configure", Auth: {Authorizer: NONE}}
        Transcript:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/conversations/{conversationId}", Auth: {Authorizer: NONE}}
        Debug:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/agents/{agentId}/conversations/{conversationId}/debug", Auth: {Authorizer: NONE}}
        Inbox:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /inbox, Auth: {Authorizer: NONE}}
        AdminHome:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: /admin, Auth: {Authorizer: NONE}}
        Admin:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: GET, Path: "/admin/{page}", Auth: {Authorizer: NONE}}
        # Without a route, the gateway takes a bearer key for a bad AWS signature and answers 403.
        UnknownPath:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: ANY, Path: "/{proxy+}", Auth: {Authorizer: NONE}}
        PostToRoot:
          Type: Api
          Properties: {RestApiId: !Ref Api, Method: POST, Path: /, Auth: {Authorizer: NONE}}

  # Background work. A job lives in the table; these only carry its ids to a runner.

  ScheduleFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/schedule
      MemorySize: 512
      Timeout: 55
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Environment:
        Variables:
          TURNLOG_EXPLAIN_MACHINE: !Ref ExplainMachine
          TURNLOG_STREAM_TRIGGER: !Ref ChangedRows
      Policies:
        - Statement:
            - {Effect: Allow, Action: dynamodb:Query, Resource: !Sub "${Table.Arn}/index/by_index"}
            - Effect: Allow # to start the backfill after an upgrade, and mark jobs as enqueued
              Action: [dynamodb:BatchGetItem, dynamodb:PutItem]
              Resource: !GetAtt Table.Arn
              Condition:
                ForAllValues:StringLike: {dynamodb:LeadingKeys: ["#install", "*#job#*"]}
            - Effect: Allow
              Action: sqs:GetQueueAttributes
              Resource:
                - !GetAtt PushQueue.Arn
                - !GetAtt HousekeepingQueue.Arn
                - !GetAtt IndexQueue.Arn
                - !GetAtt ReplayQueue.Arn
            - Effect: Allow
              Action: lambda:GetEventSourceMapping
              Resource: !GetAtt ChangedRows.EventSourceMappingArn
        - SQSSendMessagePolicy: {QueueName: !GetAtt PushQueue.QueueName}
        - SQSSendMessagePolicy: {QueueName: !GetAtt HousekeepingQueue.QueueName}
        - SQSSendMessagePolicy: {QueueName: !GetAtt IndexQueue.QueueName}
        - SQSSendMessagePolicy: {QueueName: !GetAtt ReplayQueue.QueueName}
        - StepFunctionsExecutionPolicy: {StateMachineName: !GetAtt ExplainMachine.Name}
      Events:
        EachMinute:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: rate(1 minute)
            OmitName: true # SAM's own is the same in every stack
            RetryPolicy: {MaximumRetryAttempts: 0}

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  PushQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 1000 # past a job's lease
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 3}

  PushWorkerFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/push_worker
      MemorySize: 512
      Timeout: 300
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        - !Ref WriteArchive
        - !Ref UseEncryptionKey
        - SQSSendMessagePolicy: {QueueName: !GetAtt PushQueue.QueueName}
      Events:
        Jobs:
          Type: SQS
          Properties:
            Queue: !GetAtt PushQueue.Arn
            BatchSize: 1 # so that a slow destination holds up no other job
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !FindInMap [Workers, !Ref LambdaConcurrency, Push]}

  ReplayQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 1000
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 3}

  ReplayWorkerFunction: # one for each replay, however many of its cases run at once
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/replay_worker
      Timeout: 300
      # It sends itself the rest of a long replay, and Lambda would end that chain after 16 runs.
      RecursiveLoop: Allow
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        - !Ref UseEncryptionKey
        - SQSSendMessagePolicy: {QueueName: !GetAtt ReplayQueue.QueueName}
      Events:
        Jobs:
          Type: SQS
          Properties:
            Queue: !GetAtt ReplayQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !FindInMap [Workers, !Ref LambdaConcurrency, Replay]}

  HousekeepingQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 1000
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 3}

  HousekeepingFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/housekeeping
      MemorySize: 512
      Timeout: 300
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        - !Ref EraseFiles
        - SQSSendMessagePolicy: {QueueName: !GetAtt HousekeepingQueue.QueueName}
        - Statement: # the backfill finds tenants in the index, which holds no credential
            - {Effect: Allow, Action: dynamodb:Scan, Resource: !Sub "${Table.Arn}/index/by_index"}
      Events:
        Jobs:
          Type: SQS
          Properties:
            Queue: !GetAtt HousekeepingQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !FindInMap [Workers, !Ref LambdaConcurrency, Housekeeping]}
        ExpiredBlobs:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: rate(10 minutes)
            Input: '{"remove_expired_blobs": true}'
            OmitName: true
            RetryPolicy: {MaximumRetryAttempts: 0}

  ExplainTaskFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/explain_task
      Timeout: 180
      Environment:
        Variables:
          TURNLOG_LLM_API_KEY_SECRET: !Ref LlmApiKeySecretArn
      Policies:
        - !Ref ReadRecords
        - !Ref WriteRecords
        # A score on a replay's turn starts a recheck of its case.
        - SQSSendMessagePolicy: {QueueName: !GetAtt HousekeepingQueue.QueueName}
        - !If
          - HasLlmApiKey
          - Statement:
              - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref LlmApiKeySecretArn}
          - !Ref AWS::NoValue
        - !If
          - UsesBedrock
          - Statement:
              # A profile calls a model whose id differs from its own, in any of several regions.
              - Effect: Allow
                Action: bedrock:InvokeModel
                Resource:
                  - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/*
                  # The first ARN in this text: LlmModel if it is one, or else its profile's.
                  - !Sub
                    - arn:${Rest}
                    - Rest: !Select
                        - 1
                        - !Split
                          - "arn:"
                          - !Sub ${LlmModel}arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${LlmModel}
                  - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:project/default
          - !Ref AWS::NoValue

  ExplainMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Policies:
        - Statement:
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt ExplainTaskFunction.Arn}
      DefinitionSubstitutions:
        Task: !GetAtt ExplainTaskFunction.Arn
      Definition:
        StartAt: Explain
        States:
          Explain:
            Type: Task
            Resource: ${Task}
            Retry:
              - {ErrorEquals: [Unavailable], IntervalSeconds: 2, BackoffRate: 2, MaxAttempts: 2}
              - ErrorEquals:
                  - Lambda.ServiceException
                  - Lambda.AWSLambdaException
                  - Lambda.SdkClientException
                IntervalSeconds: 1
                BackoffRate: 2
                MaxAttempts: 5
              - ErrorEquals: [Busy, Lambda.TooManyRequestsException]
                IntervalSeconds: 5
                BackoffRate: 1
                MaxAttempts: 11
            Catch:
              - {ErrorEquals: [Busy, Lambda.TooManyRequestsException], Next: LeftToSchedule}
              - {ErrorEquals: [States.ALL], ResultPath: $.failure, Next: GiveUp}
            End: true
          LeftToSchedule: # no function was free; the job is still due, so it starts again
            Type: Succeed
          GiveUp: # so that no explanation stays pending
            Type: Task
            Resource: ${Task}
            Parameters: {job.$: $.job, give_up: true}
            Retry:
              - {ErrorEquals: [States.ALL], IntervalSeconds: 2, BackoffRate: 2, MaxAttempts: 3}
            Next: GaveUp
          GaveUp:
            Type: Fail
            Error: GaveUp

  # The analytics index. The table's stream names the rows that change.

  IndexerFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/indexer
      Layers: [!Ref AnalyticsLayer]
      Timeout: 300
      EphemeralStorage: {Size: 2048}
      Policies:
        - !Ref ReadRecords
        - !Ref UseIndex
        - !Ref WriteIndex
        - Statement:
            - Effect: Allow
              Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
              Resource: !GetAtt Table.StreamArn
            - {Effect: Allow, Action: dynamodb:ListStreams, Resource: "*"} # it takes no resource
            - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt FailedBatches.Arn}
            - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${FailedBatches.Arn}/*"}

  # Not a SAM event, which would let the function read every stream in the account.
  ChangedRows:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref IndexerFunction
      EventSourceArn: !GetAtt Table.StreamArn
      StartingPosition: TRIM_HORIZON # LATEST can miss what is written while this is being made
      FilterCriteria:
        Filters:
          - Pattern: '{"dynamodb": {"Keys": {"sk": {"S": [{"prefix": "r"}]}}}}'
      # Each batch writes files, so fewer cost less. This leaves 20 seconds of two minutes to index.
      MaximumBatchingWindowInSeconds: 100
      BatchSize: 2000
      # A batch that keeps failing is set aside long before the stream forgets it, at 24 hours.
      BisectBatchOnFunctionError: true
      FunctionResponseTypes: [ReportBatchItemFailures]
      MaximumRetryAttempts: 5
      MaximumRecordAgeInSeconds: 21600
      DestinationConfig:
        OnFailure: {Destination: !GetAtt FailedBatches.Arn}

  FailedBatches: # a bucket gets the whole batch; a queue would get only its place in the stream
    Type: AWS::S3::Bucket
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  FailedBatchesPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref FailedBatches
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt FailedBatches.Arn, !Sub "${FailedBatches.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  IndexQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 1000
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 3}

  IndexWorkerFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/index_worker
      Layers: [!Ref AnalyticsLayer, !Ref TrainingLayer]
      MemorySize: 1769 # a whole CPU
      Timeout: 600
      EphemeralStorage: {Size: 4096}
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Environment:
        Variables:
          TURNLOG_FAILED_BATCHES_BUCKET: !Ref FailedBatches
      Policies:
        - !Ref ReadRecords
        - !Ref UseIndex
        - !Ref WriteIndex
        - Statement:
            - Effect: Allow
              Action: dynamodb:DeleteItem
              Resource: !GetAtt Table.Arn
              Condition: {ForAllValues:StringLike: {dynamodb:LeadingKeys: ["*#index#*", "*#job#*"]}}
            - Effect: Allow # an alert's check stores its messages, and has them sent
              Action: dynamodb:PutItem
              Resource: !GetAtt Table.Arn
              Condition: {ForAllValues:StringLike: {dynamodb:LeadingKeys: ["*#alerts#*", "*#job#*"]}}
            - Effect: Allow # to take its share of a small account's functions
              Action: dynamodb:PutItem
              Resource: !GetAtt Table.Arn
              Condition: {ForAllValues:StringEquals: {dynamodb:LeadingKeys: ["#slots"]}}
            - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt PushQueue.Arn}
            - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt FailedBatches.Arn}
            - Effect: Allow
              Action: [s3:GetObject, s3:DeleteObject]
              Resource: !Sub ${FailedBatches.Arn}/*
      Events:
        Jobs:
          Type: SQS
          Properties:
            Queue: !GetAtt IndexQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !FindInMap [Workers, !Ref LambdaConcurrency, Index]}
        FailedBatches:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: rate(10 minutes)
            Input: '{"retry_failed_batches": true}'
            OmitName: true
            RetryPolicy: {MaximumRetryAttempts: 0}

  AthenaDatabase:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput:
        # A stack's name may have capitals and hyphens, which Athena's names should not.
        Name: !Sub
          - turnlog_${Id}
          - Id: !Select [0, !Split ["-", !Select [2, !Split [/, !Ref "AWS::StackId"]]]]

  AthenaTurns: # a test holds its columns equal to those of turnlog.services.analytics.turn_record
    Type: AWS::Glue::Table
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseName: !Ref AthenaDatabase
      TableInput:
        Name: turns
        TableType: EXTERNAL_TABLE
        PartitionKeys:
          - {Name: tenant, Type: string}
          - {Name: agent, Type: string}
          - {Name: day, Type: string}
        Parameters:
          classification: parquet
          projection.enabled: "true"
          projection.tenant.type: injected
          projection.agent.type: injected
          projection.day.type: date
          projection.day.format: yyyy-MM-dd
          projection.day.range: NOW-10YEARS,NOW+1DAYS
          storage.location.template: !Sub s3://${Bucket}/index/turns/tenant=${!tenant}/agent=${!agent}/day=${!day}/
        StorageDescriptor:
          Location: !Sub s3://${Bucket}/index/turns/
          InputFormat: org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat
          OutputFormat: org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat
          SerdeInfo:
            SerializationLibrary: org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe
          Columns:
            - {Name: record, Type: bigint}
            - {Name: turn_key, Type: bigint}
            - {Name: conversation_key, Type: bigint}
            - {Name: user_key, Type: bigint}
            - {Name: trace_id, Type: string}
            - {Name: start_ns, Type: bigint}
            - {Name: end_ns, Type: bigint}
            - {Name: read_at, Type: double}
            - {Name: expires_at, Type: bigint}
            - {Name: is_what_if, Type: boolean}
            - {Name: first_status, Type: string}
            - {Name: later_status, Type: string}
            - {Name: later_status_from, Type: double}
            - {Name: is_paused, Type: boolean}
            - {Name: id, Type: string}
            - {Name: conversation_id, Type: string}
            - {Name: user_id, Type: string}
            - {Name: release, Type: string}
            - {Name: environment, Type: string}
            - {Name: prompt_version, Type: string}
            - {Name: model, Type: string}
            - {Name: tokens_used, Type: bigint}
            - {Name: input_tokens, Type: bigint}
            - {Name: cached_input_tokens, Type: bigint}
            - {Name: output_tokens, Type: bigint}
            - {Name: latency_ms, Type: bigint}
            - {Name: prep_latency_ms, Type: bigint}
            - {Name: graph_latency_ms, Type: bigint}
            - {Name: retrieval_ms, Type: bigint}
            - {Name: model_ms, Type: bigint}
            - {Name: tool_ms, Type: bigint}
            - {Name: tool_call_count, Type: bigint}
            - {Name: tool_error_count, Type: bigint}
            - {Name: cost_cents, Type: double}
            - {Name: settled_cost_cents, Type: double}
            - {Name: tags, Type: "array<string>"}
            - {Name: metadata, Type: "map<string,string>"}
            - {Name: feedback, Type: string}
            - {Name: verdict, Type: string}
            - {Name: score_values, Type: "map<string,double>"}
            - {Name: score_labels, Type: "map<string,string>"}
            - {Name: score_versions, Type: "map<string,string>"}
            - {Name: updated_at, Type: double}
            - {Name: awaits_idle, Type: boolean}
            - {Name: has_conversation_score, Type: boolean}
            - {Name: own_findings, Type: "array<string>"}
            - {Name: faults, Type: "array<struct<fingerprint:string,kind:string,name:string,step_id:string>>"}
            - {Name: shape, Type: string}
            - {Name: likeness, Type: bigint}
            - {Name: top_score, Type: double}
            - {Name: prompt_tokens, Type: bigint}
            - {Name: is_unpriced, Type: boolean}
            - {Name: is_text_cut, Type: boolean}
            - {Name: documents, Type: "array<string>"}
            - {Name: hits, Type: "array<struct<name:string,id:string,chunk:bigint,chunk_id:string,followed:boolean>>"}
            - {Name: tools, Type: "array<struct<name:string,calls:bigint,errors:bigint,ms:double>>"}
            - {Name: models, Type: "array<struct<name:string,calls:bigint,ms:double,input:bigint,cached:bigint,output:bigint>>"}
            - {Name: lines, Type: "array<struct<kind:string,name:string,basis:bigint,calls:bigint,cents:double,is_unpriced:boolean,input:bigint,cached:bigint,output:bigint,other_cents:double>>"}

  # Sign-in

  UserPool:
    Type: AWS::Cognito::UserPool
    Condition: UsesCognito
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AdminCreateUserConfig: {AllowAdminCreateUserOnly: true}
      UsernameAttributes: [email]
      UsernameConfiguration: {CaseSensitive: false}
      AutoVerifiedAttributes: [email]
      Policies:
        PasswordPolicy: {MinimumLength: 12}
      Schema:
        - {Name: tenant, AttributeDataType: String, Mutable: true}
        - {Name: role, AttributeDataType: String, Mutable: true}

  UserPoolDomain:
    Type: AWS::Cognito::UserPoolDomain
    Condition: UsesCognito
    Properties:
      UserPoolId: !Ref UserPool
      Domain: !Sub ["turnlog-${Id}", {Id: !Select [2, !Split [/, !Ref "AWS::StackId"]]}]
      ManagedLoginVersion: 2 # the classic pages ignore prompt=login, so a sign-out would not hold

  UserPoolPages:
    Type: AWS::Cognito::ManagedLoginBranding
    Condition: UsesCognito
    Properties:
      UserPoolId: !Ref UserPool
      ClientId: !Ref UserPoolClient
      UseCognitoProvidedValues: true

  UserPoolClient:
    Type: AWS::Cognito::UserPoolClient
    Condition: UsesCognito
    Properties:
      UserPoolId: !Ref UserPool
      GenerateSecret: false
      SupportedIdentityProviders: [COGNITO]
      AllowedOAuthFlowsUserPoolClient: true
      AllowedOAuthFlows: [code]
      AllowedOAuthScopes: [openid, email, profile]
      # Cognito's own pages offer only the ways of signing in that are listed here.
      ExplicitAuthFlows: [ALLOW_USER_PASSWORD_AUTH, ALLOW_USER_SRP_AUTH, ALLOW_REFRESH_TOKEN_AUTH]
      PreventUserExistenceErrors: ENABLED
      ReadAttributes: [email, email_verified, "custom:tenant", "custom:role"]
      # Left out, it would let users write every attribute, their tenant and role among them.
      WriteAttributes: [email]
      CallbackURLs:
        - !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/Prod/
        - !If [HasCustomDomain, !Ref CustomDomainUrl, !Ref "AWS::NoValue"]

  # Logs and alarms

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties: {TopicArn: !Ref AlarmTopic, Protocol: email, Endpoint: !Ref AlarmEmail}

  ApiErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The API answers 5xx, through a fault or because it is throttled.
      Namespace: AWS/ApiGateway
      MetricName: 5XXError
      Dimensions:
        - {Name: ApiName, Value: !Ref "AWS::StackName"}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 4
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  RefusedTracesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Traces were refused, and their sender drops them. Search the log for "Traces were refused".
      Metrics:
        - {Id: refused, Expression: SUM(METRICS())}
        - Id: at_gateway # which includes a missing key, and a request that is too large
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/ApiGateway
              MetricName: 4XXError
              Dimensions:
                - {Name: ApiName, Value: !Ref "AWS::StackName"}
                - {Name: Method, Value: POST}
                - {Name: Resource, Value: /v1/traces}
                - {Name: Stage, Value: Prod}
            Stat: Sum
            Period: 300
        - Id: in_functions # which includes the other routes, and a wrong path
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: turnlog
              MetricName: RefusedTraces
              Dimensions:
                - {Name: service, Value: !Ref "AWS::StackName"}
            Stat: Sum
            Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ModelFailures:
    Type: AWS::Logs::MetricFilter
    Condition: HasLlmModel
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '{ $.message = "The model failed*" }'
      MetricTransformations:
        - {MetricNamespace: !Sub "turnlog/${AWS::StackName}", MetricName: ModelFailures, MetricValue: "1"}

  ModelFailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasLlmModel
    Properties:
      AlarmDescription: The model refused or did not answer, for an explanation or an evaluator. Search the log for "The model failed".
      Namespace: !Sub turnlog/${AWS::StackName}
      MetricName: ModelFailures
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  JobFaultsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A background job raised an unexpected error.
      Namespace: turnlog
      MetricName: JobFaults
      Dimensions:
        - {Name: service, Value: !Ref "AWS::StackName"}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ExplainFailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The state machine gave up on an explanation or an evaluator's job.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions:
        - {Name: StateMachineArn, Value: !Ref ExplainMachine}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  LambdaThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda throttles functions. Its limit, and this metric, are the whole account's.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  WriteThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The table throttles writes.
      Namespace: AWS/DynamoDB
      MetricName: WriteThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !Ref Table}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  IndexThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The index throttles writes.
      Namespace: AWS/DynamoDB
      MetricName: WriteThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !Ref Table}
        - {Name: GlobalSecondaryIndexName, Value: by_index}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ReadThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The table throttles reads.
      Namespace: AWS/DynamoDB
      MetricName: ReadThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !Ref Table}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  StalledWorkAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A job is ten minutes overdue, or the schedule has stopped.
      Namespace: turnlog
      MetricName: OverdueSeconds
      Dimensions:
        - {Name: service, Value: !Ref "AWS::StackName"}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 600
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]

  IndexerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The indexer fails again and again.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref IndexerFunction}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 4
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  IndexerLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Turns reach the analytics index ten minutes late.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions:
        - {Name: FunctionName, Value: !Ref IndexerFunction}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 600000
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  StreamTriggerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The indexer's trigger is disabled, deleted or failing, and the stream keeps changes for 24 hours. Search the log for "The stream trigger is not running".
      Namespace: turnlog
      MetricName: StreamTriggerFaults # the schedule function checks each minute
      Dimensions:
        - {Name: service, Value: !Ref "AWS::StackName"}
      Statistic: Sum
      Period: 600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 4
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  LostChangesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A batch that the indexer failed could not be set aside. Rebuild the index.
      Namespace: AWS/Lambda
      MetricName: DestinationDeliveryFailures
      Dimensions:
        - {Name: FunctionName, Value: !Ref IndexerFunction}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A job's message failed three times.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

Outputs:
  Url:
    Description: The dashboard, and the value of TURNLOG_URL and OTEL_EXPORTER_OTLP_ENDPOINT.
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/Prod/
  ApiId:
    Description: The REST API, for mapping a domain or attaching a firewall.
    Value: !Ref Api
  UserPoolId:
    Condition: UsesCognito
    Description: Where to add the people who sign in.
    Value: !Ref UserPool
  TableName:
    Description: Every record.
    Value: !Ref Table
  BucketName:
    Description: Large chunks, downloads, the analytics index, and the archive destination's files.
    Value: !Ref Bucket
  FailedBatchesBucketName:
    Description: Batches of changed rows that the indexer failed, until they have been indexed.
    Value: !Ref FailedBatches
  AthenaDatabaseName:
    Description: The database in which Athena finds the table `turns`.
    Value: !Ref AthenaDatabase
  EncryptionSecretArn:
    Description: The secret without which stored webhook secrets and headers cannot be read.
    Value: !GetAtt EncryptionSecret.Id
  LogGroupName:
    Description: Every function's log.
    Value: !Ref Logs
  AlarmTopicArn:
    Description: Where alarms are published.
    Value: !Ref AlarmTopic
  DeadLetterQueueUrl:
    Description: The messages of jobs that failed three times.
    Value: !Ref DeadLetterQueue
