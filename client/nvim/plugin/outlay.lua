-- The commands. Nothing else is loaded until one is used.

local function command(name, action, nargs, desc)
  vim.api.nvim_create_user_command(name, function(call)
    require("outlay")[action](call.args)
  end, { nargs = nargs, desc = desc })
end

command("Outlay", "run", "+", "Send a prompt")
command("OutlayAnswer", "answer", 0, "Answer the open pause or approval")
command("OutlayStop", "stop", 0, "Stop the session's work")
command("OutlayShow", "show", 0, "Show the conversation")
command("OutlayOpen", "open", "?", "Follow a session, by default this directory's latest")
command("OutlayNew", "new", 0, "Leave the session, so that the next prompt starts another")
