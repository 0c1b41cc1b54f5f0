@echo off
rem For a double click: opens the page. After a failure the window stays, so that it can be read.
title blastwise
if not exist "%~dp0program\python.exe" goto incomplete
echo Starting blastwise. Keep this window open while you use the page.
"%~dp0program\python.exe" -I -m blastwise serve %*
set status=%errorlevel%
if not %status%==0 if not %status%==130 pause
exit /b %status%

:incomplete
echo Unpack the zip file first: right-click it and choose "Extract All".
echo Then double-click "Start blastwise" in the new folder.
pause
exit /b 2
