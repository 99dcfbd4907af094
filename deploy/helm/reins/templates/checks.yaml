{{- /* Values that are missing or that conflict: each remedy, and whether it is needed. All are reported together. */}}
{{- $values := .Values }}
{{- $problems := dict }}

{{- $_ := set $problems "Set image.repository to where you pushed the image that deploy/Dockerfile builds."
  (not $values.image.repository) }}
{{- $_ := set $problems "Set image.tag or image.digest, not both."
  (and $values.image.tag $values.image.digest) }}
{{- $_ := set $problems "Move the tag or the digest out of image.repository, to image.tag or image.digest."
  (regexMatch "[:@][^/]*$" $values.image.repository) }}

{{- $_ := set $problems "Move defaults.replacement to the service or the pool that it replaces."
  (values $values.defaults.replacement | compact) }}

{{- range $server := list "postgresql" "qdrant" }}
{{- with get $values $server }}
{{- $_ := set $problems (printf "Set %s.bundled.storage.size to the size of its volume, such as 8Gi." $server)
  (and (eq .mode "bundled") (not .bundled.storage.size)) }}
{{- end }}
{{- end }}

{{- with $values.postgresql }}
{{- $_ := set $problems "Set postgresql.mode to external, or remove postgresql.existingSecret and postgresql.caSecret."
  (and (eq .mode "bundled") (or .existingSecret .caSecret)) }}
{{- end }}

{{- with $values.qdrant }}
{{- $_ := set $problems "Set qdrant.url to the server's gRPC address, since qdrant.mode is external."
  (and (eq .mode "external") (not .url)) }}
{{- $_ := set $problems "Set qdrant.mode to external, or remove qdrant.url and qdrant.existingSecret."
  (and (ne .mode "external") (or .url .existingSecret)) }}
{{- end }}

{{- with $values.embedding }}
{{- $sources := list .hub .volume .url | compact }}
{{- $_ := set $problems "Set only one of embedding.hub, embedding.volume and embedding.url."
  (gt (len $sources) 1) }}
{{- $_ := set $problems "Remove embedding.hub, embedding.volume and embedding.url, since embedding.model is off."
  (and $sources (eq .model "off")) }}
{{- $_ := set $problems "Set embedding.model to a model that embedding.url serves."
  (and .url (not .model)) }}
{{- $_ := set $problems "Set embedding.url, or remove embedding.existingSecret."
  (and .existingSecret (not .url)) }}
{{- end }}

{{- with $values.gateway }}
{{- $_ := set $problems "Set both gateway.oidc.issuer and gateway.oidc.audience, or neither."
  (ne (empty .oidc.issuer) (empty .oidc.audience)) }}
{{- $_ := set $problems "Set gateway.oidc.issuer for a clientId, and clientId for an existingSecret."
  (or (and .oidc.clientId (not .oidc.issuer)) (and .oidc.existingSecret (not .oidc.clientId))) }}
{{- $_ := set $problems "Set gateway.oidc.issuer to an https:// URL: signing keys are not fetched in plain HTTP."
  (and (hasPrefix "http://" .oidc.issuer) (not (hasKey (merge (dict) (.env | default dict) $values.defaults.env) "REINS_OIDC_JWKS_URL"))) }}
{{- $_ := set $problems "Set gateway.route.parentRefs to the Gateway that the route attaches to."
  (and .route.enabled (not .route.parentRefs)) }}
{{- $_ := set $problems "Set gateway.route.caConfigMap to a ConfigMap with the mesh's ca.crt, since cert-manager makes none."
  (and .route.enabled (not .route.caConfigMap) (eq $values.tls.issuer "cert-manager")) }}
{{- $_ := set $problems "Remove gateway.publicTlsSecret or disable gateway.route. With a route, the public certificate belongs on its Gateway."
  (and .route.enabled .publicTlsSecret) }}
{{- $_ := set $problems "Start gateway.hosts with a name in the certificate of gateway.publicTlsSecret."
  (and .publicTlsSecret (not .hosts)) }}
{{- range .hosts }}
{{- $_ := set $problems (printf "Remove %s from gateway.hosts: names under reins.internal are the services' identities." .)
  (hasSuffix ".reins.internal" (lower .)) }}
{{- end }}
{{- end }}

{{- $_ := set $problems "Set tls.issuer to cert-manager, or remove tls.certManager.issuerRef."
  (and $values.tls.certManager.issuerRef (ne $values.tls.issuer "cert-manager")) }}
{{- $_ := set $problems "Set networkPolicy.monitoring to where Prometheus runs, or it cannot reach what the ServiceMonitor names."
  (and $values.telemetry.serviceMonitor.enabled $values.networkPolicy.enabled (not $values.networkPolicy.monitoring)) }}
{{- $_ := set $problems "Keep pools.default, where a tool runs if it names no pool. Its replicas may be 0."
  (not (hasKey $values.pools "default")) }}

{{- range $api, $setting := dict
  "cert-manager.io/v1" (and (eq $values.tls.issuer "cert-manager") "Install cert-manager, or set tls.issuer to chart.")
  "monitoring.coreos.com/v1" (and $values.telemetry.serviceMonitor.enabled "Install the Prometheus operator, or disable telemetry.serviceMonitor.")
  "gateway.networking.k8s.io/v1" (and $values.gateway.route.enabled "Install the Gateway API, or disable gateway.route.")
}}
{{- if $setting }}
{{- $_ := set $problems (printf "%s (`helm template` needs --api-versions %s.)" $setting $api) (not ($.Capabilities.APIVersions.Has $api)) }}
{{- end }}
{{- end }}

{{- range $member := include "reins.members" . | fromYamlArray }}
{{- $path := .path }}
{{- $_ := set $problems (printf "Set a shorter fullnameOverride, or shorten the name of the release or the pool: the Service of %s has over 63 characters." $path)
  (gt (include "reins.name" (list $ (print .component "-headless")) | len) 63) }}
{{- $_ := set $problems (printf "Set %s.replacement.image or %s.replacement.address, not both." $path $path)
  (and .replacement.image .replacement.address) }}
{{- $_ := set $problems (printf "Set %s.replacement.address, or remove %s.replacement.peers." $path $path)
  (and .replacement.peers (not .replacement.address)) }}
{{- $_ := set $problems (printf "Remove %s.replacement.address, since no service calls the gateway; replace its image instead." $path)
  (and .replacement.address (eq .service "gateway")) }}
{{- if and .hasDatabase (not (or .replacement.address .databaseSecret $values.postgresql.existingSecret)) }}
{{- $_ := set $problems "Set postgresql.existingSecret to a Secret whose `url` is the database's, since postgresql.mode is external."
  (eq $values.postgresql.mode "external") }}
{{- end }}
{{- $_ := set $problems (printf "Set qdrant.mode to bundled or external, or keep %s at one replica with no autoscaling: an embedded Qdrant cannot be shared." $path)
  (and .keepsVectors (or (gt (int .replicas) 1) .autoscaling.enabled)) }}
{{- $_ := set $problems (printf "Set %s.replicas to at least 1, or remove definitions and secrets, which are applied once every service is ready." $path)
  (and (or $values.definitions $values.secrets) (not (or .pool .replicas .autoscaling.enabled .replacement.address))) }}
{{- $_ := set $problems (printf "Set %s.replicas to at least 1: no gateway becomes ready without it." $path)
  (and (has .service (list "runtime" "tool-registry" "memory")) (not (or .replicas .autoscaling.enabled .replacement.address)) (ne (toString $values.gateway.replicas) "0")) }}

{{- if .autoscaling.enabled }}
{{- $_ := set $problems (printf "Set %s.autoscaling.maxReplicas to at least its minReplicas." $path)
  (gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas)) }}
{{- $_ := set $problems (printf "Set %s.autoscaling.cpuPercent, or for a pool callsInFlight, to give it something to scale on." $path)
  (not (or .autoscaling.cpuPercent .autoscaling.callsInFlight)) }}
{{- $_ := set $problems (printf "Remove %s.autoscaling.callsInFlight, which only a pool of built-in executors reports." $path)
  (and .autoscaling.callsInFlight (or (not .pool) .replacement.image)) }}
{{- end }}
{{- $_ := set $problems (printf "Remove %s.serviceAccount.annotations, and annotate the account %s itself." $path .serviceAccount.name)
  (and .serviceAccount.name .serviceAccount.annotations) }}

{{- range $name, $value := include "reins.env" (list $ .) | fromYaml }}
{{- $_ := set $problems (printf "Remove %s from the env of %s, and set the value from which the chart makes it." $name $path)
  (hasKey $member.env $name) }}
{{- end }}
{{- $volumes := dict }}
{{- range include "reins.mounts" (list $ .) | fromYamlArray }}{{ $_ := set $volumes .name true }}{{ end }}
{{- range .volumes }}
{{- $_ := set $problems (printf "Rename the volume %s in %s.volumes: that name is taken." .name $path) (hasKey $volumes .name) }}
{{- $_ := set $volumes .name true }}
{{- end }}
{{- range .volumeMounts }}
{{- $_ := set $problems (printf "Add a volume named %s to %s.volumes, or remove its mount." .name $path) (not (hasKey $volumes .name)) }}
{{- end }}
{{- end }}

{{- range $values.definitions }}
{{- $pool := .pool | default "default" | toString }}
{{- $_ := set $problems (printf "Add pools.%s, which the %s %s in definitions names." $pool .kind .name)
  (not (hasKey $values.pools $pool)) }}
{{- $use := get (dict "Model" "models" "Tool" "tools" "McpServer" "tools" "Webhook" "signing" "Trigger" "signing") .kind }}
{{- $title := print .kind " " .name }}{{ $text := toJson . }}
{{- range $name, $secret := $values.secrets }}
{{- $named := or (contains (printf `"secret":%q` $name) $text) (contains (printf "${secret:%s}" $name) $text) }}
{{- $_ := set $problems (printf "Add %s to secrets.%s.usedBy, since the %s in definitions names that secret." $use $name $title)
  (and $use $named (not (has $use $secret.usedBy))) }}
{{- end }}
{{- end }}

{{- $found := list }}
{{- range $problem, $holds := $problems }}{{ if $holds }}{{ $found = append $found $problem }}{{ end }}{{ end }}
{{- with $found }}{{ fail (print "\n- " (join "\n- " .)) }}{{ end }}
