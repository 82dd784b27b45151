#include "pipeline/commands/dry_run.h"

#include "pipeline/run/run.h"

namespace bitwright {

View dry_run(const Context& context, const Request& request, bool writes, Journal& journal) {
  if (request.options.model.empty()) refuse("--dry-run needs a MODEL");
  const ScratchFolder scratch(fs::temp_directory_path());
  const ModelFolder outline =
      outline_folder(request.options.model, request.chat_template, scratch.path(), journal);
  Forecast forecast =
      prepare(context, open_model({request, scratch, journal, writes}, outline)).forecast;
  forecast.download_bytes = outline.download_bytes;
  return forecast_view(forecast, journal.warnings());
}

}  // namespace bitwright
